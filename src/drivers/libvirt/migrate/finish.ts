import { DroverError } from "../../../base/errors.js";
import { pollUntil } from "../../../base/wait.js";
import type { Move } from "../../driver.js";
import { assertOwned } from "../../ownership.js";
import { Guest } from "../change/guest.js";
import { start } from "../change/power.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { type Domain, isActive, isInTransit, isRunning, readDomain } from "../domain/domain.js";
import { findCopies } from "../observe/copies.js";
import type { LibvirtFound } from "../observe/found.js";
import { report } from "../observe/observe.js";
import { NO_JOB } from "../rpc/constants.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { overlaysAmong, volumesOf } from "../storage/holdings.js";
import { counterpart, poolsOf, type Volume } from "../storage/pools.js";
import { isSameFolder } from "../storage/sharing.js";
import { ownedVolumes, sweep } from "../storage/sweep.js";
import { dropNvram, mayShareTpm } from "./belongings.js";
import { cargoOf } from "./cargo.js";

const LONGEST_WAIT_MS = 180_000;
// A target notices at once when its runner is killed, but never when the runner's machine loses power.
const ABANDONED_AFTER_MS = 20_000;

interface Ends {
  source: Domain | undefined;
  target: Domain | undefined;
}

/** Waits until neither daemon is still acting on the migration, and cancels a copy that is under way. */
function quiesce(site: Site, have: LibvirtFound, { from, to }: Move): Promise<Ends> {
  const { clock, signal } = site.context;
  const began = clock.now();
  const what = `the migration of ${have.name} from ${from} to ${to} to come to rest`;
  return pollUntil({ clock, signal, timeoutMs: LONGEST_WAIT_MS, intervalMs: 250, what }, async () => {
    const source = await readDomain(site.on(from), have.id);
    const job = source && isActive(source) && (await unlessFault(source.session.send(CALL.jobStats, source.ref, 0)));
    // The target is read last: a paused source may be resumed only if the target is seen to be gone after that.
    const target = await readDomain(site.on(to), have.id);
    for (const end of [source, target]) if (end) assertOwned(have, end);
    if (target && !isInTransit(target)) return { source, target };
    const isSending = Boolean(job && job.type !== NO_JOB);
    if (source && isSending && isRunning(source)) await unlessFault(source.session.send(CALL.abortJob, source.ref));
    else if (!target && (!isSending || clock.now() - began > ABANDONED_AFTER_MS)) return { source, target };
    else if (target?.isTransient && source && isActive(source) && clock.now() - began > ABANDONED_AFTER_MS) {
      await unlessFault(target.session.send(CALL.destroy, target.ref, 0));
    }
    return undefined;
  });
}

/** Deletes the uid's volumes on the host that does not have the VM, unless the VM's own host sees the same files. */
async function cleanHost(guest: Guest, other: Session, uid: string): Promise<void> {
  const cargo = await cargoOf(guest.domain);
  const hasDisk = (label: string): boolean =>
    guest.domain.disks.some(({ name, role }) => role === "data" && name === label);
  const owned = (await volumesOf(guest.domain, "now", other)).filter(
    ({ role, label }) => role !== "data" || hasDisk(label),
  );
  const doomed: Volume[] = owned.filter(({ role }) => role === "scratch");
  const overlays = overlaysAmong(guest.domain.notes.leaving, await poolsOf(other));
  const left = [...overlays, ...owned.filter(({ role }) => role !== "scratch")];
  for (const pool of new Map(left.map((volume) => [volume.pool.name, volume.pool])).values()) {
    const volumes = left.filter((volume) => volume.pool.name === pool.name);
    const inUse = cargo
      .filter(({ from }) => volumes.some(({ name }) => name === from.name))
      .map(({ from }) => from.pool);
    const suspects = new Map([...inUse, await counterpart(pool, guest.session)].map((it) => [it?.name, it]));
    let isShared = false;
    for (const suspect of suspects.values())
      isShared ||= suspect !== undefined && (await isSameFolder(pool, suspect, uid));
    if (!isShared) doomed.push(...volumes);
  }
  const own = (await ownedVolumes(guest.session, [uid])).filter(({ role }) => role === "scratch");
  await guest.refresh();
  await sweep(guest.site, [...doomed, ...own], guest.ref.uuid);
  await unlessFault(dropNvram(guest.domain, other, uid));
}

/** Decides from what both hosts show which one has the VM, and takes every trace of it off the other. */
export async function finishMigration(site: Site, have: LibvirtFound, move: Move): Promise<LibvirtFound> {
  const { source, target } = await quiesce(site, have, move);
  if (source && target && isRunning(source) && isActive(target)) {
    const message = `${have.name} runs on both ${move.from} and ${move.to}. Choose one with cluster.resolve().`;
    throw new DroverError("conflict", message);
  }
  // A stopped copy that is older than this migration is a stale one, and none of its business.
  const isStale = source && target && !isActive(target) && (isRunning(source) || isOlder(target, source));
  const { answers: copies } = await findCopies(site, have.id);
  const elsewhere = copies.find(
    (copy) => ![move.from, move.to].includes(copy.session.name) && (isActive(copy) || !(source ?? target)),
  );
  if (elsewhere) return report(elsewhere);
  const winner = isStale ? source : (target ?? source);
  if (!winner)
    throw new DroverError("not-found", `${have.name} is on neither ${move.from} nor ${move.to}. Plan again.`);

  const guest = new Guest(site, winner);
  await guest.persist();
  if (winner === target && source) {
    const keepsTpm = await mayShareTpm(winner, source.session, winner.mark?.uid ?? have.id);
    await new Guest(site, source).forget({ keepsNvram: true, keepsTpm });
  }
  if (isInTransit(winner)) await start(guest);
  await guest.setAutostart(winner.notes.autostart);
  const other = site.on(winner === target ? move.from : move.to);
  if (winner.mark && !isStale) await cleanHost(guest, other, winner.mark.uid);
  await guest.note({ autostart: undefined, leaving: undefined });
  return report(guest.domain);
}

// A definition that a migration made has the source's mark, and the note that is written just before.
const isOlder = (copy: Domain, source: Domain): boolean =>
  copy.notes.autostart === undefined || (copy.mark?.generation ?? 0) < (source.mark?.generation ?? 0);
