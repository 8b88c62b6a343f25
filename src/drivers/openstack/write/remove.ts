import { DroverError } from "../../../base/errors.js";
import type { Found } from "../../observed.js";
import { assertOwned } from "../../ownership.js";
import { getServer, listFloatingIps, listVolumes } from "../api/collections.js";
import { tolerate } from "../api/errors.js";
import type { Port, Server, Volume } from "../api/wire.js";
import type { Call } from "../connection.js";
import {
  diskName,
  fleetPrefix,
  isKept,
  isLabel,
  KEPT,
  labelOf,
  markIn,
  markToMetadata,
  readPortName,
  UID,
} from "../labels.js";
import { type Detail, describeLeftovers, describeServer, isGuest } from "../read/found.js";
import { awaitsVerdict, faultOf, isGone, isIdle, uidOf } from "../read/server-state.js";
import { deletePort, listOwnPorts } from "./ports.js";
import { stop } from "./power.js";
import { sweepGroups } from "./server-groups.js";
import { ServerHandle } from "./server-handle.js";
import { annotate, deleteVolume } from "./volumes.js";

/** Deletes a server alone, and waits until it has let go of its ports and volumes. */
export async function deleteServer({ api, servers, context }: Call, server: Server): Promise<void> {
  const { id, name } = server;
  const whenGone = () =>
    servers.until([{ id, uid: uidOf(server) }], context, (listed) => {
      const now = listed.find((one) => one.id === id);
      if (!now || isGone(now)) return now?.status ?? "DELETED";
      if (!isIdle(now)) return undefined;
      throw new DroverError("platform", `Server ${name} (${id}) was not deleted: ${faultOf(now)}`);
    });
  await api.delete("compute", `/servers/${id}`);
  // A cloud that lets deletions be undone would hold the ports and volumes until it reclaims the server.
  while ((await whenGone()) === "SOFT_DELETED") {
    await tolerate([404, 409], api.send("compute", "POST", `/servers/${id}/action`, { forceDelete: null }));
  }
}

async function removeGuest(handle: ServerHandle, owned: Volume[], stays: (volume: Volume) => boolean): Promise<void> {
  const { call } = handle;
  const { mark, name } = handle.found;
  if (handle.server.locked) throw handle.error("conflict", `Server ${name} is locked. Unlock it to delete it.`);
  const doomed = handle.server["os-extended-volumes:volumes_attached"].filter((one) => one.delete_on_termination);
  const atRisk = owned.find((volume) => stays(volume) && doomed.some(({ id }) => id === volume.id));
  if (atRisk) {
    const advice = "Switch delete_on_termination off for it.";
    throw handle.error("data-loss", `Nova would delete the kept volume ${atRisk.id} with ${name}. ${advice}`);
  }
  // The volumes carry the mark from here on.
  for (const volume of owned) {
    const kept = { [KEPT]: stays(volume) ? "yes" : "no", [UID]: mark?.uid ?? "" };
    await annotate(call, volume, { ...markToMetadata(mark, volume.metadata), ...kept });
  }
  // Deleting cuts the power, which a file system that is to be kept should be spared.
  const canStop = handle.found.state === "running" && isIdle(handle.server) && !awaitsVerdict(handle.server);
  if (canStop && owned.some(isKept)) await stop(handle);
  if (owned.length > 0) await handle.reread();
  await deleteServer(call, handle.server);
}

/** Ports go last: by them a deletion that was cut off is found again. */
async function removeNetworking(call: Call, have: Found<Detail>, uid: string): Promise<void> {
  const { api } = call;
  const [listed, floatingIps] = await Promise.all([listOwnPorts(api, uid), listFloatingIps(api)]);
  // These were made for the server under an earlier uid, before it was disowned and adopted.
  const inherited = have.detail.ports.filter(
    (port) =>
      isLabel(port.description) &&
      port.description !== labelOf(uid) &&
      have.mark?.nics.some(({ mac }) => mac === port.mac_address),
  );
  const ports: Port[] = [...listed, ...inherited].filter(({ device_id }) => !device_id || device_id === have.id);
  for (const { id, description, port_id } of floatingIps) {
    const isOurs = port_id
      ? isLabel(description) && ports.some((port) => port.id === port_id)
      : description === labelOf(uid);
    const wasOurs = description === labelOf(uid) && have.detail.ports.some((port) => port.id === port_id);
    if (isOurs || wasOurs) await api.delete("network", `/floatingips/${id}`);
  }
  const prefix = have.mark ? fleetPrefix(have.mark.fleet) : ports.map(readPortName).find(Boolean)?.prefix;
  if (prefix) await sweepGroups(call, prefix);
  for (const port of ports) await deletePort(api, port);
}

/** Leftovers are removed only while they still have no server, and still carry the mark that they had. */
async function assertLeftOver(call: Call, have: Found<Detail>, uid: string, volumes: Volume[]): Promise<void> {
  const server = (await call.servers.look([{ uid }], call.context)).find((one) => uidOf(one) === uid && !isGone(one));
  if (server) throw new DroverError("conflict", `${have.name} has a server again (${server.id}). Plan again.`);
  const fresh = describeLeftovers(uid, { ...have.detail, volumes });
  if (fresh?.mark ?? fresh?.unreadableMark) assertOwned(have, fresh);
}

export async function remove(call: Call, have: Found<Detail>, keep: readonly string[]): Promise<void> {
  const uid = have.mark?.uid ?? have.remnantOf;
  if (uid === undefined) throw new DroverError("not-owned", `${have.name} carries no mark, so it was left alone.`);
  const isDeclared = (volume: Volume): boolean => !!have.mark?.disks.some(({ name }) => name === diskName(volume));
  // What an earlier VM of this uid kept, and this one never had, is not this one's to lose.
  const stays = (volume: Volume): boolean =>
    keep.includes(diskName(volume)) || (have.phase !== "retained" && isKept(volume) && !isDeclared(volume));
  // A volume that was attached to another server by hand is no longer ours to delete.
  const isFree = ({ attachments }: Volume): boolean => attachments.every(({ server_id }) => server_id === have.id);
  const unclaimed = have.detail.volumes.filter((volume) => !volume.metadata[UID] && isDeclared(volume));
  const listed = await listVolumes(call.api, { [UID]: uid });
  const volumes = [...listed, ...unclaimed].filter((volume) => isFree(volume) || isKept(volume) || stays(volume));

  if (isGuest(have)) {
    const server = await getServer(call.api, have.id);
    if (server) assertOwned(have, markIn(server.metadata));
    if (server && isGone(server)) await deleteServer(call, server);
    else if (server) await removeGuest(new ServerHandle(call, describeServer(server, have.detail)), volumes, stays);
  } else await assertLeftOver(call, have, uid, volumes);

  await removeNetworking(call, have, uid);
  for (const volume of volumes) {
    if (!stays(volume)) await deleteVolume(call, volume);
    else if (have.mark) await annotate(call, volume, { ...markToMetadata(have.mark, volume.metadata), [KEPT]: "yes" });
  }
}
