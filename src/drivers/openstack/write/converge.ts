import { DroverError, isDroverError, ValidationError } from "../../../base/errors.js";
import { isDearer } from "../../cost.js";
import type { Found } from "../../observed.js";
import type { Port } from "../api/wire.js";
import type { Call } from "../connection.js";
import { encodeDescription } from "../description.js";
import { diff, listDifferences } from "../plan/diff.js";
import { droppedMetadata, matchPorts, needsResize, rebuildCause } from "../plan/needs.js";
import type { Want } from "../plan/resolved.js";
import { type Detail, type Guest, isGuest } from "../read/found.js";
import { inspect } from "../read/inspect.js";
import { awaitsVerdict, neverRan, takesMetadata } from "../read/server-state.js";
import { createServer, findByUid } from "./create.js";
import { deleteMetadata, markFor, putTags } from "./marking.js";
import { convergePorts, deletePort, listOwnPorts, preparePorts } from "./ports.js";
import { setPower, start, stop } from "./power.js";
import { rebuild } from "./rebuild.js";
import { deleteServer } from "./remove.js";
import { confirm, resize, revert } from "./resize.js";
import { ServerHandle } from "./server-handle.js";
import { convergeVolumes } from "./volumes.js";

/** The server may have been changed since the plan, and then the plan's price no longer holds. */
function assertAsPlanned(handle: ServerHandle, planned: Guest | undefined, want: Want): void {
  const now = diff(handle.found, want);
  if ("refused" in now) throw new ValidationError(`VM ${want.vm.name}`, now.refused);
  const before = planned ? diff(planned, want) : { downtime: "stop" as const, loses: [] };
  if ("refused" in before) return;
  if (!isDearer(now, planned?.phase === "busy" ? { ...before, downtime: "restart" } : before)) return;
  throw handle.error(
    "plan-changed",
    `${want.vm.name} has changed since it was read, so it was left alone. Plan again.`,
  );
}

async function rename(handle: ServerHandle, { vm }: Want): Promise<void> {
  const [name, description] = [handle.server.name, handle.server.description ?? ""];
  const server = { name: vm.name, description: encodeDescription(vm.description) };
  if (name === server.name && description === (server.description ?? description)) return;
  await handle.call.api.send("compute", "PUT", handle.path, { server });
  handle.assume({ name: server.name, description: server.description ?? description });
}

/** Nova takes almost no write in `VERIFY_RESIZE`. Answers whether the resize can stay open for its health gate. */
async function keepsResizeOpen(handle: ServerHandle, want: Want): Promise<boolean> {
  if (needsResize(handle.found, want)) {
    // The earlier flavor is the one that is known to work.
    await revert(handle);
    return false;
  }
  await rename(handle, want);
  const isOnlyInMark = (kind: string): boolean => kind === "driverOptions" || kind === "addressing";
  if (want.vm.state === "running" && listDifferences(handle.found, want).every(({ kind }) => isOnlyInMark(kind))) {
    return true;
  }
  await confirm(handle);
  return false;
}

/** Changes the volumes and ports. A server that is stopped for a change which the cloud then refuses is started again. */
async function changeParts(handle: ServerHandle, want: Want): Promise<Port[]> {
  const isNeeded = handle.found.state === "running" && want.vm.state === "running";
  await preparePorts(handle, want);
  if (want.vm.state === "stopped" || matchPorts(handle.found, want).isDisruptive) await stop(handle);
  try {
    await convergeVolumes(handle, want);
    return await convergePorts(handle, want);
  } catch (error) {
    const isFinal = isDroverError(error) && !error.retryable && !error.outcomeUnknown;
    if (isFinal && isNeeded) await start(handle).catch(() => undefined);
    throw error;
  }
}

async function update(handle: ServerHandle, want: Want): Promise<Guest> {
  const { vm, resolved } = want;
  if (awaitsVerdict(handle.server) && (await keepsResizeOpen(handle, want))) return handle.found;
  const [before, rebuilds] = [handle.found, rebuildCause(handle.found, want) !== undefined];
  const isChanging = listDifferences(before, want).some(({ kind }) => kind !== "state");
  // A rebuild is the way out of ERROR for a root disk that does not boot.
  const rebuildsFirst = rebuilds && before.state === "error";
  if (rebuildsFirst) await rebuild(handle, { ...want, mark: { ...want.mark, ...partsOf(before) } }, []);
  else if (before.state === "error" && vm.state === "stopped") await stop(handle);
  else if (before.state === "error" || before.state === "paused") await start(handle);
  else if (!takesMetadata(handle.server) && (isChanging || vm.state === "running")) await start(handle);
  if (!takesMetadata(handle.server)) return handle.found;

  const wasRunning = handle.found.state === "running";
  await rename(handle, want);
  await deleteMetadata(handle, droppedMetadata(handle.found, want));
  const { api } = handle.call;
  const requestsBefore = api.requests;
  const ports = await changeParts(handle, want);
  const hasTouchedParts = api.requests > requestsBefore;

  if (rebuilds && !rebuildsFirst) {
    // First what can fail without loss. The new image may need the new size, too.
    if (needsResize(handle.found, want)) await resize(handle, resolved.flavor);
    await confirm(handle);
    await rebuild(handle, want, ports);
  }
  // Before a resize, since VERIFY_RESIZE takes no metadata.
  const mark = markFor(want, ports);
  await handle.refresh();
  await handle.putMark({ ...mark, id: mark.id && handle.found.id }, resolved.options.metadata);
  await putTags(handle, vm.tags);

  if (needsResize(handle.found, want)) {
    const isGated = wasRunning && vm.state === "running";
    if (isGated) await start(handle);
    await resize(handle, resolved.flavor);
    if (!isGated) await confirm(handle);
  }
  if (!awaitsVerdict(handle.server)) await setPower(handle, vm.state);
  return hasTouchedParts ? handle.reinspect() : handle.found;
}

/** The disks and interfaces stay in the mark until they have been dealt with. */
const partsOf = ({ mark }: Guest) => mark && { disks: mark.disks, nics: mark.nics };

async function create(call: Call, want: Want): Promise<Guest> {
  const server = await createServer(call, want);
  const [found, own] = await Promise.all([inspect(call, server), listOwnPorts(call, want.mark.uid)]);
  const { kept } = matchPorts(found, want);
  // A request for a port may have been carried out after its reply was given up on.
  if (!kept.includes(undefined)) for (const port of own) if (!port.device_id) await deletePort(call.api, port);
  const handle = new ServerHandle(call, found);
  const isDone = listDifferences(found, want).length === 0 && found.detail.volumes.length === 0;
  return isDone ? found : update(handle, want);
}

export async function converge(call: Call, have: Found<Detail> | undefined, want: Want): Promise<Guest> {
  const planned = have && isGuest(have) ? have : undefined;
  const server = planned ? undefined : await findByUid(call, want);
  const known = server ? await inspect(call, server) : planned;
  if (!known) return create(call, want);

  const handle = new ServerHandle(call, known);
  const { state, phase, reason } = await handle.survey();
  if (neverRan(handle.server) && handle.found.mark) {
    await deleteServer(call, handle.server);
    return create(call, want);
  }
  if (state === "unknown" || phase === "busy") {
    throw new DroverError("busy", `${want.vm.name} cannot be changed now: ${reason}.`, { vm: want.vm.key });
  }
  assertAsPlanned(handle, planned, want);
  return update(handle, want);
}
