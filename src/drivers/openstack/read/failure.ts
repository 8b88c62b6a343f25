import * as z from "zod/mini";
import { getServer } from "../api/collections.js";
import { redact, tolerate } from "../api/errors.js";
import type { Server } from "../api/wire.js";
import type { Call } from "../connection.js";
import { faultOf } from "./server-state.js";

// Nova shows that something failed a moment before it records why.
const PAUSES_MS = [250, 500, 1000, 2000, 4000];

async function patiently<T>({ context }: Call, look: () => Promise<T | undefined>): Promise<T | undefined> {
  for (const pauseMs of PAUSES_MS) {
    const seen = await look();
    if (seen !== undefined) return seen;
    await context.clock.sleep(pauseMs, context.signal);
  }
  return look();
}

/** Why a server is in `ERROR`. */
export async function awaitFault(call: Call, server: Server): Promise<string> {
  const look = async (): Promise<Server | undefined> => {
    const now = await getServer(call.api, server.id);
    return now?.fault ? now : undefined;
  };
  return faultOf(server.fault ? server : ((await patiently(call, look)) ?? server));
}

const maybeText = z.nullish(z.string());
const actionSchema = z.object({
  events: z._default(z.array(z.object({ event: z.string(), result: maybeText, details: maybeText })), () => []),
});

const actionsSchema = z.array(z.object({ request_id: z.string() }));

// The steps in which Nova looks for a host.
const SCHEDULING =
  /^(conductor_(schedule_and_build_instances|migrate_server|live_migrate_instance)|cold_migrate|rebuild_server)$/;

/** A step of an action that failed. */
export interface FailedStep {
  reason: string;
  foundNoHost: boolean;
}

/**
 * What the record of an action, by default the server's last, says went wrong. Only an administrator is told more than
 * the step, hence the `guess`.
 */
export async function awaitFailedStep(
  call: Call,
  { id, requestId }: { id: string; requestId?: string | undefined },
  guess: string,
): Promise<FailedStep> {
  const path = `/servers/${id}/os-instance-actions`;
  const read = <T>(tail: string, key: string, schema: z.ZodMiniType<T>): Promise<T | undefined> =>
    tolerate([403, 404], call.api.get("compute", path + tail, key, schema));
  const request = requestId ?? (await read("", "instanceActions", actionsSchema))?.[0]?.request_id;
  const look = async () => {
    const action = request === undefined ? undefined : await read(`/${request}`, "instanceAction", actionSchema);
    const events = action?.events.filter(({ result }) => result === "Error") ?? [];
    return action && events.length === 0 ? undefined : events;
  };
  // A build's record is complete before the server shows ERROR.
  const failed = await (requestId === undefined ? look() : patiently(call, look));
  const [first] = failed ?? [];
  if (!failed || !first) return { reason: guess, foundNoHost: false };
  const reason = first.details ? redact(first.details) : `${redact(first.event)} failed. ${guess}`;
  return { reason, foundNoHost: failed.every(({ event }) => SCHEDULING.test(event)) };
}
