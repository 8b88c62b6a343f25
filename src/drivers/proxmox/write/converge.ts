import { DroverError, ValidationError } from "../../../base/errors.js";
import { sameJson } from "../../../base/json.js";
import { formatSize } from "../../../base/units.js";
import { isDisruptive } from "../../../model/change.js";
import type { Mark } from "../../../model/mark.js";
import { isDearer } from "../../cost.js";
import type { Diff } from "../../driver.js";
import { says, tolerate } from "../api/errors.js";
import { appliedAtRest, appliedWith } from "../decide/applied.js";
import { diff, differencesOf, hasPendingDevice } from "../decide/diff.js";
import { newDisks, unwantedDisks } from "../decide/disks.js";
import type { Edits, Want } from "../decide/editor.js";
import { EDITABLE, editsFor } from "../decide/edits.js";
import { madeSource } from "../decide/image-source.js";
import { addressingBefore } from "../decide/nics.js";
import type { Source } from "../decide/source.js";
import { abandonedKeys, undoFor } from "../decide/undo.js";
import type { Operation } from "../operation.js";
import { printDescription } from "../read/description.js";
import {
  type FoundGuest,
  isHibernated,
  isUnbuilt,
  lacksRoot,
  namedDisksOf,
  remainingOrigins,
  rootOf,
  toFound,
} from "../read/guest.js";
import { lasting, type Notes, readValues, withNotes } from "../read/notes.js";
import { readVmid } from "../read/observe.js";
import { cloneTo } from "./clone.js";
import { assertRemovable, freeDetached, grow, heldBySnapshot, swapRoot } from "./disks.js";
import { syncHa } from "./ha.js";
import { transfer } from "./migrate.js";
import { OwnedVm } from "./owned-vm.js";
import { setPower, start, stop } from "./power.js";
import { clearIncoming, dropScratch, stageRoot } from "./scratch.js";
import { finishRevert } from "./settle.js";

const poolOf = ({ settings }: Operation, { resolved }: Want): string | undefined =>
  resolved.options.pool ?? settings.pool;

async function sourceOn(operation: Operation, node: string | null, want: Want): Promise<Source> {
  const { vm, resolved, excluded } = want;
  const planned = resolved.sources[node ?? ""];
  const source = planned?.staging ? await madeSource(operation, want, planned) : planned;
  // The plan could not know the size of an image that was still to be downloaded.
  const imageMiB = source?.template.root.sizeMiB ?? 0;
  if (imageMiB > (vm.rootDiskMiB ?? imageMiB)) {
    const message = `A disk cannot shrink. The image's is "${formatSize(imageMiB)}".`;
    throw new ValidationError(`The VM ${vm.name}`, [{ path: "rootDisk", message }], "unsupported");
  }
  if (source) return source;
  const reason = excluded?.[node ?? ""] ?? "the VM has changed since the plan";
  throw new DroverError("plan-changed", `The image of ${vm.name} cannot be cloned for ${node}: ${reason}. Plan again.`);
}

async function create(operation: Operation, want: Want): Promise<FoundGuest> {
  const { vm, host, mark } = want;
  const source = await sourceOn(operation, host, want);
  const vmid = readVmid(want.id);
  if (vmid === undefined || host === null)
    throw new DroverError("invalid-input", `${vm.name} needs a VMID and a node.`);
  const { node, root } = source.template;
  const notes: Notes = { stage: "create", root: root.slot, route: node === host ? undefined : `${node}>${host}` };
  const description = printDescription(vm.description ?? "", withNotes({ ...mark, id: String(vmid) }, notes));
  const claim = { source, vmid, node: host, name: vm.name, description, pool: poolOf(operation, want) };
  return cloneTo(operation, {
    ...claim,
    isOurs: (guest) => guest.mark?.uid === mark.uid && guest.mark.id === String(vmid),
  });
}

function planFor(have: FoundGuest, want: Want): Diff {
  const plan = diff(have, want);
  if ("refused" in plan) throw new ValidationError(`The VM ${want.vm.name}`, plan.refused, "unsupported");
  return plan;
}

/** What the VM needs now, which may not cost more than what the caller was told. */
function replan(vm: OwnedVm, want: Want, agreed: Diff | undefined): Diff {
  const plan = planFor(toFound(vm.guest), want);
  if (!isDearer(plan, agreed)) return plan;
  const message = `${vm.label} has changed since it was read, and now needs a restart or a loss that was not planned. Plan again.`;
  throw new DroverError("plan-changed", message);
}

/** The mark while the change is under way: still the old one, with the new disks and the way back. */
function interimMark(vm: OwnedVm, want: Want, plan: Diff, edits: Edits): Mark {
  const { guest, notes } = vm;
  const mark = guest.mark ?? want.mark;
  const disks = [
    ...mark.disks,
    ...want.mark.disks.filter(({ name }) => !mark.disks.some((disk) => disk.name === name)),
  ];
  const restarts = isDisruptive(plan.downtime) || plan.replaces;
  const canRevert = !isUnbuilt(guest) && (plan.replaces || plan.downtime === "restart" || notes.undo !== undefined);
  return withNotes(
    { ...mark, disks },
    {
      ...notes,
      stage: isUnbuilt(guest) ? "create" : restarts ? "restart" : "update",
      root: notes.root ?? rootOf(guest)?.slot,
      undo: canRevert ? undoFor(guest, edits) : undefined,
      addressing: addressingBefore(guest, edits),
      applied: appliedWith(guest, want, edits),
    },
  );
}

/** A hot-plug that fails leaves the change pending, which is all that a VM about to restart needs. */
async function writePlugging(vm: OwnedVm, restarts: boolean, write: Parameters<OwnedVm["write"]>[0]): Promise<void> {
  try {
    await vm.write(write);
  } catch (error) {
    if (says(error, "inSnapshot")) throw heldBySnapshot(vm, error);
    if (!says(error, "hotplugFailed")) throw error;
    await vm.refresh();
  }
  const isStuck = Object.keys(write.edits ?? {}).some((key) => key in vm.guest.pending);
  if (restarts || !isStuck) return;
  if (!hasPendingDevice(vm.guest)) await vm.note({ stage: "restart" });
  const message = `${vm.label} did not take the change while running, so a restart is pending. Apply again to restart it within the rollout's budget.`;
  throw new DroverError("plan-changed", message);
}

/** Makes the changes that take more than one write. The keys go first, so that a refusal finds the guest still up. */
async function change(vm: OwnedVm, want: Want, plan: Diff, edits: Edits): Promise<void> {
  const { image = "", disks = [], rootDiskMiB } = want.vm;
  const restarts = isDisruptive(plan.downtime);
  const source = plan.replaces || lacksRoot(vm.guest) ? await sourceOn(vm.operation, vm.guest.node, want) : undefined;
  const mark = interimMark(vm, want, plan, edits);
  // While the holder of kept disks is flagged as a template, Proxmox makes each new volume a read-only base image.
  if (isUnbuilt(vm.guest) && vm.guest.config.template) await vm.write({ edits: { template: null }, mark });
  const withdrawn = abandonedKeys(vm.guest, { ...edits, ...unwantedDisks(vm.guest, want) });
  if (Object.keys(edits).length + withdrawn.length > 0 || !sameJson(mark, vm.guest.mark)) {
    await writePlugging(vm, restarts, { edits, mark, withdrawn });
  }

  if (source) await stageRoot(vm, image, source, poolOf(vm.operation, want));
  if (restarts) await assertRemovable(vm, unwantedDisks(vm.guest, want));
  if (restarts) await stop(vm);
  if (source) await swapRoot(vm, source.template.config[source.template.root.slot]);
  await clearIncoming(vm);
  await freeDetached(vm, vm.notes.discard);

  const [removed, added] = [unwantedDisks(vm.guest, want), newDisks(vm.guest, want)];
  if (Object.keys(removed).length > 0) await writePlugging(vm, restarts, { edits: removed, destroys: true });
  // One at a time: a write that fails halfway would leave its earlier volumes pending.
  for (const [slot, drive] of Object.entries(added)) await writePlugging(vm, restarts, { edits: { [slot]: drive } });
  await grow(vm, rootOf(vm.guest), rootDiskMiB);
  for (const { name, sizeMiB } of disks) {
    const drive = namedDisksOf(vm.guest).find(({ serial }) => serial === name);
    await grow(vm, drive, sizeMiB);
  }
}

const ONE_WRITE = new Set(["name", "tags", "description", "autostart", "state", "other"]);

/** Asking needs Pool.Allocate even where the VM is a member already. */
async function joinPool({ api }: Operation, pool: string, vmid: number): Promise<void> {
  if ((await api.resources("vm")).some((row) => row.vmid === vmid && row.pool === pool)) return;
  await api.joinPool(pool, vmid).catch(tolerate("alreadyInPool"));
}

/** Gives a VM back the name, interfaces and disks that it had before a rollback whose runner was killed. */
async function finishRestore(vm: OwnedVm): Promise<void> {
  const edits = Object.entries(readValues(vm.notes.restore)).filter(
    ([key, value]) => value !== (vm.guest.config[key] ?? null),
  );
  await vm.write({ edits: Object.fromEntries(edits), mark: vm.noted({ restore: undefined }) });
}

async function bringInLine(vm: OwnedVm, want: Want, agreed: Diff | undefined): Promise<void> {
  replan(vm, want, agreed);
  if (isHibernated(vm.guest)) {
    if (want.vm.state === "stopped") return;
    await start(vm);
  }
  if (vm.notes.restore) await finishRestore(vm);
  if (vm.notes.stage === "revert") await finishRevert(vm);
  const [from, to] = vm.notes.route?.split(">") ?? [];
  if (to && vm.guest.node === from) await transfer(vm, to);

  const plan = replan(vm, want, agreed);
  const { guest } = vm;
  const kinds = differencesOf(toFound(guest), guest, want).map(({ kind }) => kind);
  // An unfinished change may have written values that no digest knows of, and that the spec has since taken back.
  const rewritesAll = vm.notes.stage !== undefined && (guest.state === "stopped" || isDisruptive(plan.downtime));
  const edits = editsFor(guest, want, rewritesAll ? EDITABLE : kinds);
  // A clone inherits its template's protection.
  if (isUnbuilt(guest) && guest.config.protection && want.resolved.options.config?.protection === undefined)
    edits.protection = null;
  const isSimple = vm.notes.undo === undefined && !isUnbuilt(guest) && kinds.every((kind) => ONE_WRITE.has(kind));
  if (!isSimple) await change(vm, want, plan, edits);
  const { pool } = want.resolved.options;
  if (pool !== undefined && (kinds.includes("driverOptions") || !guest.mark)) {
    await joinPool(vm.operation, pool, guest.vmid);
  }

  const { undo, previous, root = rootOf(vm.guest)?.slot } = vm.notes;
  const mark = withNotes(
    { ...want.mark, id: String(guest.vmid) },
    {
      ...lasting(vm.notes),
      root,
      undo,
      previous,
      applied: appliedAtRest(vm.guest, want),
      origins: remainingOrigins(vm.guest),
      vmgenid: vm.guest.config.vmgenid,
    },
  );
  const isWritten = sameJson(mark, vm.guest.mark) && kinds.every((kind) => kind === "state");
  if (!isWritten) await vm.write({ edits: isSimple ? edits : {}, mark, text: want.vm.description });
  await setPower(vm, want.vm.state);
  await syncHa(vm);
}

export async function converge(operation: Operation, have: FoundGuest | undefined, want: Want): Promise<FoundGuest> {
  const existing = have?.phase === "remnant" ? undefined : have;
  if (have && !existing) await dropScratch(operation, want.mark.uid, Number(have.id));
  const agreed = existing && planFor(existing, want);
  const vm = new OwnedVm(operation, existing ?? (await create(operation, want)));
  await vm.run(() => bringInLine(vm, want, agreed));
  return toFound(vm.guest);
}
