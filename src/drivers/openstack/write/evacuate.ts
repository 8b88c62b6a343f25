import { DroverError, isDroverError, ValidationError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Takeover } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { LostVm } from "../../observed.js";
import { assertOwned } from "../../ownership.js";
import { getServer, SERVERS } from "../api/collections.js";
import type { Call } from "../connection.js";
import { markIn } from "../labels.js";
import { findLocalState } from "../plan/check-failover.js";
import { flavorOf } from "../plan/choose-flavor.js";
import type { Guest } from "../read/found.js";
import { listHosts, listServices } from "../read/hosts.js";
import { inspect } from "../read/inspect.js";
import { bootsFromVolume, hostOf, isGone, isStub, taskOf } from "../read/server-state.js";
import { hasTpm } from "../read/tpm.js";
import { excludedHosts } from "./migrate.js";
import { setPower } from "./power.js";
import { NO_HOST } from "./resize.js";
import { ServerHandle } from "./server-handle.js";

/** Nova's database outlives every compute host, so nothing has to be kept beside the disks. */
export async function listPrepared({ api }: Call): Promise<LostVm[]> {
  return (await api.list(SERVERS)).flatMap((server) => {
    const [{ mark }, host, { vcpus, ram }] = [markIn(server.metadata), hostOf(server), flavorOf(server)];
    if (!mark?.rules.failover || host === null || isGone(server)) return [];
    return { id: server.id, name: server.name ?? server.id, host, cpus: vcpus, memoryMiB: ram, mark };
  });
}

async function readLost(call: Call, { id, name }: LostVm): Promise<Guest> {
  const server = await getServer(call.api, id);
  if (!server || isGone(server)) throw new DroverError("not-found", `Server ${name} (${id}) has been deleted.`);
  if (!isStub(server)) return inspect(call, server);
  throw new DroverError("unreachable", `The cell that holds ${name} does not answer.`, { retryable: true });
}

async function findObstacle(call: Call, have: Guest): Promise<string | undefined> {
  const { server } = have.detail;
  if (have.host === null) return "Only an administrator can evacuate a server, and only one that is on a host.";
  const state = server["OS-EXT-STS:vm_state"] ?? "";
  if (!["active", "stopped", "error"].includes(state)) {
    return `Nova does not evacuate a server that is ${state}. Run "openstack server set --state error" on it first.`;
  }
  return findLocalState(bootsFromVolume(server), flavorOf(server), await hasTpm(call, have));
}

export async function assessEvacuation(call: Call, lost: LostVm): Promise<Takeover | Refusal> {
  const have = await readLost(call, lost);
  const obstacle = await findObstacle(call, have);
  if (obstacle) return { refused: [{ path: "", message: obstacle }] };
  return { excluded: await excludedHosts(call, have, await call.context.once("hosts", () => listHosts(call.api))) };
}

/** Nova takes a minute to miss a host by itself, and evacuates nothing from it until then. */
async function declareDown({ api, context }: Call, host: string): Promise<void> {
  const service = (await listServices(api))?.find((one) => one.host === host);
  if (service?.state !== "up") return;
  await api.send("compute", "PUT", `/os-services/${service.id}`, { forced_down: true });
  context.warn?.(
    `${host} is forced down in Nova. Once it is back, run "openstack compute service set --up ${host} nova-compute".`,
  );
}

async function evacuate(handle: ServerHandle, from: string, host: string | undefined): Promise<void> {
  await handle.act("evacuate", () => ({ host }));
  await handle.settle();
  if (handle.found.host !== from) return;
  throw await handle.failure(`The evacuation of ${handle.found.name} from ${from} failed`, NO_HOST);
}

export async function takeOver(
  call: Call,
  lost: LostVm,
  { to, mark, state }: { to: string; mark: Mark; state: "running" | "stopped" },
): Promise<Guest> {
  const have = await readLost(call, lost);
  assertOwned({ ...have, mark }, have);
  const handle = new ServerHandle(call, have);
  // An evacuation that was cut off goes on. Any other task died with the host.
  if (have.host !== lost.host || taskOf(handle.server)?.startsWith("rebuild")) await handle.ready();
  if (handle.found.host === lost.host) {
    const message = await findObstacle(call, handle.found);
    if (message) throw new ValidationError(`The failover of ${lost.name}`, [{ path: "", message }], "unsupported");
    await declareDown(call, lost.host);
    await evacuate(handle, lost.host, to).catch((error: unknown) => {
      // The scheduler knows of other projects' servers, and may have room elsewhere.
      if (!isDroverError(error, "no-capacity") || mark.rules.pin !== undefined) throw error;
      return evacuate(handle, lost.host, undefined);
    });
  }
  await setPower(handle, state);
  await handle.refresh();
  await handle.putMark(mark);
  return handle.reinspect();
}
