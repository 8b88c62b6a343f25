import { DroverError, isDroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Consistency, FoundSnapshot, SnapshotCost, SnapshotIntent } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import { says } from "../api/errors.js";
import type { Edits } from "../decide/editor.js";
import { distinct, holdsData, lossOf } from "../decide/holdings.js";
import { follow, type Operation, poll } from "../operation.js";
import { storages } from "../read/catalog.js";
import { type Config, drivesOf, hasAgent } from "../read/config.js";
import { type Guest, isHibernated, rootOf } from "../read/guest.js";
import { notesOf, readValues, type Values, withNotes } from "../read/notes.js";
import { describeSnapshot, holdersOf, snapshotsOf } from "../read/snapshots.js";
import { freeDetached } from "../write/disks.js";
import { syncHa } from "../write/ha.js";
import type { OwnedVm } from "../write/owned-vm.js";
import { stop } from "../write/power.js";

const refuse = (message: string): Refusal => ({ refused: [{ path: "name", message }] });

export async function listSnapshots(operation: Operation, guest: Guest): Promise<FoundSnapshot[]> {
  const all = await snapshotsOf(operation, guest);
  return all.flatMap(({ isHalfMade, hasMemory: _hasMemory, ...snapshot }) => (isHalfMade ? [] : [snapshot]));
}

async function assessTake({ api }: Operation, guest: Guest, name: string): Promise<SnapshotCost | Refusal> {
  if (!/^[a-z][\w-]{1,39}$/i.test(name) || name === "current" || name.toLowerCase() === "pending") {
    return refuse(
      'On Proxmox, a snapshot\'s name has 2 to 40 letters, digits, "-" and "_", starts with a letter, and is not "current" or "pending".',
    );
  }
  if (!(await api.canSnapshot(guest))) {
    const volumes = drivesOf(guest.config).filter((drive) => holdsData(drive) && drive.kind !== "unused");
    return refuse(
      `One of its volumes (${volumes.map(({ volid }) => volid).join(", ")}) cannot have snapshots. Thick LVM, raw files and host devices have none.`,
    );
  }
  return { downtime: guest.state === "stopped" ? "none" : "live", losses: [] };
}

async function assessRestore(operation: Operation, guest: Guest, name: string): Promise<SnapshotCost | Refusal> {
  const [holders, all, snapshots] = await Promise.all([
    holdersOf(operation, guest),
    storages(operation),
    snapshotsOf(operation, guest),
  ]);
  const held = drivesOf(guest.config).filter((drive) => holdsData(drive) && holders[drive.volid]?.includes(name));
  for (const { volid, storage } of held) {
    const type = all.find(({ id }) => id === storage)?.type ?? "";
    const newer = holders[volid]?.slice(holders[volid].indexOf(name) + 1) ?? [];
    if (/^(zfs|zfspool|lvm)$/.test(type) && newer.length > 0) {
      return refuse(
        `The storage "${storage}" goes back only to its newest snapshot. Delete ${newer.join(", ")} first.`,
      );
    }
  }
  const root = rootOf(guest);
  const roots = readValues(notesOf(guest.mark).origins);
  const others = held.filter(({ kind, volid }) => kind !== "unused" || !(volid in roots));
  const losses = [...(root ? [root] : []), ...others].map((drive) => lossOf(guest, drive));
  const warnings = snapshots.some((each) => each.name === name && each.hasMemory)
    ? [
        `The snapshot ${name} holds the memory of ${guest.config.name}, so Proxmox resumes that guest, with its settings of then, before Drover restarts it.`,
      ]
    : [];
  return { downtime: "restart", losses: distinct(losses), warnings };
}

export async function assessSnapshot(
  operation: Operation,
  guest: Guest,
  { action, name }: SnapshotIntent,
): Promise<SnapshotCost | Refusal> {
  if (isHibernated(guest))
    return refuse("It is hibernated, and Proxmox allows nothing to be done with its snapshots. Resume it first.");
  if (action === "delete") return { downtime: "none", losses: [{ kind: "snapshot", name }] };
  return action === "take" ? assessTake(operation, guest, name) : assessRestore(operation, guest, name);
}

/** A task exists a moment before it locks the VM, so one that a killed runner began must be waited for. */
async function awaitTasks(vm: OwnedVm, typefilter: string): Promise<void> {
  const { operation } = vm;
  await poll(
    operation,
    async () =>
      (await operation.api.activeTasks(vm.guest.node, { vmid: vm.guest.vmid, typefilter })).length === 0 || undefined,
  );
}

/** The agent's word on its file systems, or `undefined` if it cannot be asked. */
async function freezeStatus({ operation, guest }: OwnedVm): Promise<string | undefined> {
  if (guest.state !== "running" || !hasAgent(guest.config)) return undefined;
  return operation.api.freezeStatus(guest).catch((error: unknown) => {
    if (says(error, "noAgent") || isDroverError(error, "permission-denied")) return undefined;
    throw error;
  });
}

export async function removeSnapshot(vm: OwnedVm, name: string): Promise<void> {
  const { operation } = vm;
  await awaitTasks(vm, "qmdelsnapshot");
  const snapshot = (await snapshotsOf(operation, await vm.refresh())).find((each) => each.name === name);
  // One that is half made may lack some of its volumes' snapshots.
  if (snapshot) await follow(operation, await operation.api.deleteSnapshot(vm.guest, name, snapshot.isHalfMade));
}

/** Proxmox's own task freezes and thaws the guest, so a runner that is killed leaves no freeze behind. */
export async function takeSnapshot(vm: OwnedVm, name: string): Promise<FoundSnapshot> {
  const { operation } = vm;
  const { api, context } = operation;
  const find = async (): Promise<FoundSnapshot | undefined> =>
    (await listSnapshots(operation, await vm.refresh())).find((each) => each.name === name);
  await awaitTasks(vm, "qmsnapshot");
  const earlier = await find();
  if (earlier) return earlier;
  await removeSnapshot(vm, name);

  const { mark, state } = vm.guest;
  const canFreeze = (await freezeStatus(vm)) === "thawed";
  const certain: Consistency = state === "stopped" ? "stopped" : "crash";
  const log = await follow(operation, await api.takeSnapshot(vm.guest, name, describeSnapshot(certain, mark)));
  // A freeze that fails or is skipped does not fail the task.
  const complaint = log.find(
    (line) => /freeze|agent/i.test(line) && /unable|problem|skip|not running|timeout|fail/i.test(line),
  );
  if (complaint)
    context.warn?.(`The snapshot ${name} of ${vm.label} is only crash-consistent. Proxmox says: ${complaint}`);
  else if (canFreeze) await api.describeSnapshot(vm.guest, name, describeSnapshot("quiesced", mark));
  const taken = await find();
  if (taken) return taken;
  throw new DroverError(
    "platform",
    `Proxmox took the snapshot ${name} of ${vm.label}, but does not list it. See its task log.`,
  );
}

/** Only a task that was itself killed leaves a freeze. One under another lock, such as a backup's, is not Drover's. */
export async function thaw(vm: OwnedVm): Promise<void> {
  await vm.look();
  await awaitTasks(vm, "qmsnapshot");
  const guest = await vm.look();
  if (!guest || (guest.config.lock ?? "snapshot") !== "snapshot") return;
  if ((await freezeStatus(vm)) === "frozen") await vm.operation.api.thaw(guest);
}

const IDENTITY_KEY = /^(name|(net|ipconfig)\d+)$/;

/** What a rollback would take back and must not: the name, the interfaces, and the disks that are newer than the snapshot. */
function lastingKeys(guest: Guest, snapshot: Config): Values {
  const keys = Object.keys({ ...snapshot, ...guest.config }).filter((key) => IDENTITY_KEY.test(key));
  const held = drivesOf(snapshot).map(({ volid }) => volid);
  const newer = drivesOf(guest.config).filter(
    ({ slot, kind, volid }) => /disk|firmware/.test(kind) && !held.includes(volid) && !(slot in snapshot),
  );
  const changed = [...keys, ...newer.map(({ slot }) => slot)].filter((key) => guest.config[key] !== snapshot[key]);
  return Object.fromEntries(changed.map((key) => [key, guest.config[key] ?? null]));
}

export async function restoreSnapshot(vm: OwnedVm, name: string, mark: Mark): Promise<void> {
  const { operation } = vm;
  const { api } = operation;
  await awaitTasks(vm, "qmrollback");
  await vm.refresh();
  if (vm.guest.state !== "stopped" && vm.notes.restore === undefined) {
    throw new DroverError("plan-changed", `${vm.label} was started before its snapshot could be restored. Try again.`);
  }
  // The description outlives a rollback, so it carries today's values across one that is cut off.
  const lasting = {
    ...lastingKeys(vm.guest, await api.snapshotConfig(vm.guest, name)),
    ...readValues(vm.notes.restore),
  };
  const { discard = rootOf(vm.guest)?.volid, vmgenid = vm.guest.config.vmgenid } = vm.notes;
  await vm.note({ restore: JSON.stringify(lasting), discard, vmgenid });
  await follow(operation, await api.rollBack(vm.guest, name));
  await vm.refresh();
  await stop(vm, "insist");

  const edits: Edits = Object.fromEntries(
    Object.entries(lasting).filter(([key, value]) => value !== (vm.guest.config[key] ?? null)),
  );
  if (Object.keys(edits).length > 0) await vm.write({ edits });
  await freeDetached(vm, discard);
  // A snapshot that was taken by hand has no mark to say which image its root disk is from.
  const root = rootOf(vm.guest)?.volid ?? "";
  const image = (root !== discard && readValues(vm.notes.origins)[root]) || mark.image;
  await vm.write({ mark: withNotes({ ...mark, image }, { ...vm.notes, restore: undefined, discard: undefined }) });
  await syncHa(vm);
}
