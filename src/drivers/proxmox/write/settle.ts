import { DroverError, isDroverError } from "../../../base/errors.js";
import { retry } from "../../../base/retry.js";
import type { Mark } from "../../../model/mark.js";
import type { Verdict } from "../../driver.js";
import { tolerate } from "../api/errors.js";
import { drivesOf } from "../read/config.js";
import { remainingOrigins, rootOf } from "../read/guest.js";
import { lasting, undoOf, withNotes } from "../read/notes.js";
import { attachRoot, freeDetached } from "./disks.js";
import { syncHa } from "./ha.js";
import type { OwnedVm } from "./owned-vm.js";
import { start, stop } from "./power.js";

/** Carries out a revert whose mark is already written. */
export async function finishRevert(vm: OwnedVm): Promise<void> {
  const { previous, discard } = vm.notes;
  const { keys = {}, running = true } = undoOf(vm.notes) ?? {};
  // The guest has failed its health gate, and may well not react.
  await stop(vm, "insist");
  if (previous !== undefined && rootOf(vm.guest)?.volid !== previous) await attachRoot(vm, previous);
  const edits = Object.fromEntries(
    Object.entries(keys).filter(([key, value]) => (vm.guest.config[key] ?? null) !== value),
  );
  if (Object.keys(edits).length > 0) await vm.write({ edits }).catch(tolerate("hotplugFailed"));
  await freeDetached(vm, discard);
  if (running) await start(vm);
  await vm.write({ mark: withNotes(vm.noted({}), lasting({ ...vm.notes, origins: remainingOrigins(vm.guest) })) });
}

async function beginRevert(vm: OwnedVm, mark: Mark): Promise<void> {
  const { previous } = vm.notes;
  if (previous !== undefined && !drivesOf(vm.guest.config).some(({ volid }) => volid === previous)) {
    throw new DroverError("not-found", `${vm.label} cannot be reverted: its earlier root disk ${previous} is gone.`);
  }
  const current = rootOf(vm.guest)?.volid;
  const discard = previous === undefined || previous === current ? undefined : current;
  // What could not be noted stays as it is, and the mark must not claim otherwise.
  const { cloudInit: _cloudInit, driverOptions: _driverOptions, addressing: _addressing, ...certain } = mark.digests;
  const digests = undoOf(vm.notes)?.partial ? certain : mark.digests;
  await vm.write({ mark: withNotes({ ...mark, digests }, { ...vm.notes, stage: "revert", discard }) });
}

async function settleOnce(vm: OwnedVm, verdict: Verdict): Promise<void> {
  if (vm.notes.undo === undefined) return;
  if (verdict.action === "revert" && vm.notes.stage !== "revert") await beginRevert(vm, verdict.mark);
  if (vm.notes.stage === "revert") return finishRevert(vm);
  await freeDetached(vm, vm.notes.previous);
  await vm.note({ undo: undefined, previous: undefined, origins: remainingOrigins(vm.guest) });
}

/** A revert that is half done shows as `partial`, which nobody would settle again. So it outlasts a lost reply itself. */
export function settle(vm: OwnedVm, verdict: Verdict): Promise<void> {
  const { clock, signal } = vm.operation.context;
  const shouldRetry = (error: unknown): boolean => isDroverError(error) && (error.outcomeUnknown || error.retryable);
  return retry({ clock, signal, shouldRetry }, async (attempt) => {
    if (attempt > 1) await vm.refresh();
    await settleOnce(vm, verdict);
    await syncHa(vm);
  });
}
