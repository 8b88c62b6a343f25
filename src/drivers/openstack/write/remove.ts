import { DroverError, ValidationError } from "../../../base/errors.js";
import type { Found } from "../../observed.js";
import { assertOwned } from "../../ownership.js";
import { getServer, getVolume, listFloatingIps } from "../api/collections.js";
import { tolerate } from "../api/errors.js";
import type { Port, Server, Volume } from "../api/wire.js";
import type { Call } from "../connection.js";
import { fleetPrefix, isLabel, KEPT, labelOf, markIn, markToMetadata, readPortName, UID } from "../labels.js";
import { findRemovalObstacles, goingWithServer, nameVolume } from "../plan/removal.js";
import { type Detail, describeLeftovers, describeServer, isGuest } from "../read/found.js";
import { type Holdings, readHoldings } from "../read/holdings.js";
import { awaitsVerdict, faultOf, isGone, isIdle, uidOf } from "../read/server-state.js";
import { deleteImage, deleteVolumeSnapshots } from "./delete-snapshot.js";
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

async function removeGuest(handle: ServerHandle, { doomed, staying }: Holdings): Promise<void> {
  const { call } = handle;
  const { mark } = handle.found;
  // The volumes carry the mark from here on.
  for (const volume of [...staying, ...doomed]) {
    const kept = { [KEPT]: staying.includes(volume) ? "yes" : "no", [UID]: mark?.uid ?? "" };
    await annotate(call, volume, { ...markToMetadata(mark, volume.metadata), ...kept });
  }
  // Deleting cuts the power, which a file system that is to be kept should be spared.
  const canStop = handle.found.state === "running" && isIdle(handle.server) && !awaitsVerdict(handle.server);
  if (canStop && staying.length > 0) await stop(handle);
  await handle.reread();
  await deleteServer(call, handle.server);
}

/** Deletes the snapshots, and gives the ids of the images that Glance holds on to. */
async function removeSnapshots(call: Call, { snapshots }: Holdings): Promise<string[]> {
  const held: string[] = [];
  for (const snapshot of snapshots) {
    if (snapshot.image && !(await deleteImage(call, snapshot.image.id))) held.push(snapshot.image.id);
    await deleteVolumeSnapshots(call, snapshot);
  }
  return held;
}

/** Nova only logs it when Cinder keeps a volume that was to go with the server. */
async function reportLeftovers(call: Call, volumes: readonly Volume[], imageIds: readonly string[]): Promise<void> {
  for (const { id } of volumes) {
    const left = await getVolume(call.api, id);
    if (left && left.status !== "deleting") call.context.warn?.(`Nova did not delete the ${nameVolume(left)}.`);
  }
  for (const id of imageIds) {
    if (!(await deleteImage(call, id)))
      call.context.warn?.(`The snapshot's image ${id} is in use, and was not deleted.`);
  }
}

/** Ports go last: by them a deletion that was cut off is found again. */
async function removeNetworking(call: Call, have: Found<Detail>, uid: string): Promise<void> {
  const { api } = call;
  const [listed, floatingIps] = await Promise.all([listOwnPorts(call, uid), listFloatingIps(api)]);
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

export async function remove(call: Call, planned: Found<Detail>, keep: readonly string[]): Promise<void> {
  const server = isGuest(planned) ? await getServer(call.api, planned.id) : undefined;
  if (server) assertOwned(planned, markIn(server.metadata));
  const guest = server && !isGone(server) ? describeServer(server, planned.detail) : undefined;
  const have = guest ?? planned;
  const holdings = await readHoldings(call.api, have, keep);
  const { uid, doomed, staying } = holdings;
  if (!isGuest(have)) await assertLeftOver(call, have, uid, [...staying, ...doomed]);
  const obstacles = findRemovalObstacles(have, holdings);
  if (obstacles.length > 0) throw new ValidationError(`The deletion of ${have.name}`, obstacles, "conflict");

  // First, since a volume with a snapshot would outlive the server.
  const heldImages = await removeSnapshots(call, holdings);
  if (guest) await removeGuest(new ServerHandle(call, guest), holdings);
  else if (server) await deleteServer(call, server);
  await reportLeftovers(call, goingWithServer(have, holdings), heldImages);

  await removeNetworking(call, have, uid);
  const { mark } = have;
  for (const volume of mark ? staying : []) {
    await annotate(call, volume, { ...markToMetadata(mark, volume.metadata), [KEPT]: "yes" });
  }
  for (const volume of doomed) await deleteVolume(call, volume);
}
