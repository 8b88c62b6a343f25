import type { Server } from "../api/wire.js";
import { isShelved } from "../read/server-state.js";
import type { ServerHandle } from "./server-handle.js";

const WAKE_UP: Record<string, string> = { SHUTOFF: "os-start", PAUSED: "unpause", SUSPENDED: "resume" };

const wakeUpFor = (server: Server): string | undefined => (isShelved(server) ? "unshelve" : WAKE_UP[server.status]);

async function bring(handle: ServerHandle, state: "running" | "stopped", action: string, body?: object): Promise<void> {
  await handle.act(action, () => body ?? null);
  await handle.settle();
  if (handle.found.state === state) return;
  throw await handle.failure(`${handle.found.name} could not be ${state === "running" ? "started" : "stopped"}`);
}

/** A hard reboot is Nova's way out of `ERROR`. */
export async function start(handle: ServerHandle): Promise<void> {
  if (handle.found.state === "running") return;
  const action = wakeUpFor(handle.server);
  await (action ? bring(handle, "running", action) : bring(handle, "running", "reboot", { type: "HARD" }));
}

/** Nova asks the guest to shut down, and cuts its power after a minute. */
export async function stop(handle: ServerHandle): Promise<void> {
  if (handle.found.state === "stopped") return;
  if (handle.found.state === "paused") await start(handle);
  await bring(handle, "stopped", "os-stop");
}

export const setPower = (handle: ServerHandle, state: "running" | "stopped"): Promise<void> =>
  state === "running" ? start(handle) : stop(handle);
