import { DroverError } from "../../../base/errors.js";
import type { FoundSnapshot } from "../../capabilities.js";
import { changedMeanwhile, type Guest } from "../change/guest.js";
import { tidy } from "../change/tidy.js";
import { isActive } from "../domain/domain.js";
import { readLayout } from "../domain/layout.js";
import { SNAPSHOT_METADATA_ONLY, SNAPSHOT_REDEFINE } from "../rpc/constants.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { element, formatXml, type XmlElement } from "../xml.js";
import { writableDisks } from "./assess.js";
import { whileFrozen } from "./freeze.js";
import { describeStage, findSnapshot, isHalfMade, type Stage, toFoundSnapshot } from "./list.js";
import { nodesOf, purgeNodes, snapshotNodes } from "./monitor.js";

/** A snapshot of the disks alone, which libvirt knows as one of a stopped domain. */
function snapshotXml(definition: XmlElement, name: string, stage: Stage, at: number): string {
  const layout = readLayout(definition);
  const held = writableDisks(layout);
  const disks = layout.disks.map((disk) =>
    element("disk", { name: disk.target, snapshot: held.includes(disk) ? "internal" : "no" }),
  );
  return formatXml(
    element(
      "domainsnapshot",
      {},
      element("name", {}, name),
      element("description", {}, describeStage(stage, at)),
      element("state", {}, "shutoff"),
      element("creationTime", {}, `${Math.floor(at / 1000)}`),
      element("memory", { snapshot: "no" }),
      element("disks", {}, ...disks),
      definition,
    ),
  );
}

/** The disks of a running guest that can have a snapshot inside them. */
const qcow2Nodes = (guest: Guest): Promise<string[]> =>
  nodesOf(
    guest,
    writableDisks(guest.domain).filter(({ format }) => format === "qcow2"),
  );

async function erase(guest: Guest, name: string): Promise<void> {
  const snapshot = await findSnapshot(guest.domain, name);
  if (!snapshot) return;
  const isLive = isActive(guest.domain);
  if (isLive) await purgeNodes(guest, await qcow2Nodes(guest), name);
  const deleting = guest.session.send(CALL.deleteSnapshot, snapshot.ref, isLive ? SNAPSHOT_METADATA_ONLY : 0);
  await unlessFault(deleting, FAULT.noSnapshot);
}

export async function takeSnapshot(guest: Guest, name: string): Promise<FoundSnapshot> {
  const { session } = guest;
  const earlier = await findSnapshot(guest.domain, name);
  if (earlier && !isHalfMade(earlier)) return toFoundSnapshot(earlier);
  await guest.persist();
  await erase(guest, name);
  const definition = await guest.definition();
  const record = (stage: Stage, flags: number): Promise<unknown> =>
    session.send(
      CALL.createSnapshot,
      guest.ref,
      snapshotXml(definition, name, stage, session.context.clock.now()),
      flags,
    );

  // libvirt hears of it first, so a kill leaves nothing inside the disks that it does not list. Those may also hold a
  // namesake from before a failover or a delete, which a restore would find first.
  await record("unfinished", SNAPSHOT_REDEFINE);
  if (isActive(guest.domain)) {
    try {
      const nodes = await qcow2Nodes(guest);
      await purgeNodes(guest, nodes, name);
      const wasFrozen = await whileFrozen(guest, (client) => snapshotNodes(client, guest, nodes, name));
      await record(wasFrozen ? "quiesced" : "crash", SNAPSHOT_REDEFINE);
    } catch (error) {
      await erase(guest, name).catch(() => {});
      throw error;
    }
  } else {
    await erase(guest, name);
    if (isActive(await guest.refresh())) throw changedMeanwhile(guest.name, session.name, "has just been started");
    await record("stopped", 0);
  }
  const taken = await findSnapshot(guest.domain, name);
  if (taken) return toFoundSnapshot(taken);
  throw new DroverError("platform", `The snapshot "${name}" of ${guest.name} vanished as it was taken.`);
}

/** Deletes a snapshot, and the volumes that only it needed. */
export async function deleteSnapshot(guest: Guest, name: string): Promise<void> {
  await erase(guest, name);
  const { unfinished, previous, restoring } = guest.domain.notes;
  if (!unfinished && !previous && !restoring) await tidy(guest);
}
