import { DroverError, isDroverError } from "../../../base/errors.js";
import { claimGuest, type Guest } from "../change/guest.js";
import { borrowPair, type Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { diskAt, moveLog, setDiskFile, setDiskPath } from "../domain/devices.js";
import { isActive } from "../domain/domain.js";
import { type LibvirtFound, measure } from "../observe/found.js";
import { report } from "../observe/observe.js";
import { isFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { volumeName } from "../storage/names.js";
import { counterpart, noPool, pathOf, refresh, type Volume } from "../storage/pools.js";
import { isSameFolder } from "../storage/sharing.js";
import { findHolders } from "../storage/sweep.js";
import { describe, findSize, recreateVolume, refOf, sizeOf } from "../storage/volumes.js";
import { formatXml, type XmlElement } from "../xml.js";
import { type Luggage, readLuggage, whyBound, whyNotTo } from "./assess.js";
import { carryLog, carryNvram } from "./belongings.js";
import type { Load } from "./cargo.js";
import { finishMigration } from "./finish.js";
import { migrateLive } from "./live.js";

/** A disk with its place on the target, which is the same file if the storage is shared. */
interface Shipment extends Load {
  to: Volume;
  isShared: boolean;
}

function cannotMove({ name }: Guest, { name: host }: Session, reason: string): DroverError {
  return new DroverError("unsupported", `${name} cannot move to ${host}: ${reason}.`, { host });
}

async function routeCargo(guest: Guest, cargo: readonly Load[], target: Session, uid: string): Promise<Shipment[]> {
  const sharing = new Map<string, boolean>();
  const shipments: Shipment[] = [];
  for (const load of cargo) {
    const { from, copy } = load;
    const pool = await counterpart(from.pool, target);
    if (!pool) throw cannotMove(guest, target, noPool(from.pool.name));
    const isShared = sharing.get(pool.name) ?? (await isSameFolder(from.pool, pool, uid));
    sharing.set(pool.name, isShared);
    const place = isShared ? from : copy;
    if ("refusal" in place) throw cannotMove(guest, target, place.refusal);
    shipments.push({ ...load, to: { pool, name: place.name }, isShared });
  }
  // A file of that name is what an earlier move left, unless someone has put it to use.
  const copies = shipments.filter(({ isShared }) => !isShared).map(({ to }) => to);
  const sizes = await Promise.all(copies.map(sizeOf));
  const present = copies.filter((_, index) => sizes[index] !== undefined);
  const [held] = await findHolders(guest.site, present, guest.ref.uuid);
  if (held) throw cannotMove(guest, target, `its copy would overwrite ${held[0]} there, and ${held[1]}`);
  return shipments;
}

/** Copies a volume that nothing writes to, through this process. An overlay is flattened on its own host first. */
async function relay({ disk, from, to }: Shipment, bytes: number, uid: string): Promise<void> {
  const { session } = from.pool;
  await findSize(from);
  const isOverlay = disk.format !== "raw" && (await describe(from))?.backing !== undefined;
  const flat = isOverlay ? { pool: from.pool, name: volumeName({ uid, role: "scratch", label: disk.target }) } : from;
  if (isOverlay) await recreateVolume(flat, { format: disk.format, bytes }, from);
  await borrowPair(session, to.pool.session, (source, target) => {
    session.context.beforeWrite();
    return target.upload(
      refOf(to),
      counted(source.download(refOf(flat)), (done) =>
        session.context.progress("migration", Math.min(done, bytes), bytes),
      ),
    );
  });
}

async function* counted(chunks: AsyncIterable<Buffer>, report: (bytes: number) => void): AsyncIterable<Buffer> {
  let bytes = 0;
  for await (const chunk of chunks) {
    yield chunk;
    bytes += chunk.length;
    report(bytes);
  }
}

async function transfer(guest: Guest, luggage: Luggage, target: Session, uid: string): Promise<void> {
  const shipments = await routeCargo(guest, luggage.cargo, target, uid);
  const isLive = isActive(guest.domain);
  const copied: string[] = [];
  for (const shipment of shipments.filter(({ isShared }) => !isShared)) {
    const { disk, from, to } = shipment;
    const bytes = await measure(guest.domain, disk, [from.pool]);
    if (bytes === undefined) throw cannotMove(guest, target, `its disk ${disk.name} cannot be read`);
    await recreateVolume(to, { format: disk.format, bytes });
    // QEMU copies only the disks that a running guest can write to.
    if (isLive && disk.role !== "media" && !disk.isReadOnly) copied.push(disk.target);
    else await relay(shipment, bytes, uid);
  }
  const log = await carryLog(luggage, target, uid);
  await carryNvram(luggage, target);
  for (const pool of new Map(shipments.map(({ to }) => [to.pool.name, to.pool])).values()) await refresh(pool);

  const relocate = (definition: XmlElement): XmlElement => {
    for (const { disk, from, to, isShared } of shipments) {
      if (!isShared) setDiskFile(diskAt(definition, disk.target), pathOf(to), disk.format);
      else if (pathOf(from) !== pathOf(to)) setDiskPath(diskAt(definition, disk.target), pathOf(to));
    }
    if (log !== undefined) moveLog(definition, log);
    return definition;
  };
  if (isActive(await guest.refresh()) !== isLive)
    throw cannotMove(guest, target, "it was started or stopped meanwhile");
  if (isLive) await migrateLive(guest, { target, copied, relocate });
  else await target.send(CALL.define, formatXml(relocate(await guest.definition())), 0);
}

export async function migrate(site: Site, have: LibvirtFound, to: string): Promise<LibvirtFound> {
  const guest = await claimGuest(site, have);
  const target = site.on(to);
  if (target === guest.session) return report(guest.domain);
  const uid = guest.domain.mark?.uid;
  const luggage = await readLuggage(guest.domain);
  const obstacle = whyBound(luggage) ?? (await whyNotTo(luggage, target));
  if (obstacle || uid === undefined) throw cannotMove(guest, target, obstacle ?? "it has no mark");

  const move = { from: guest.session.name, to };
  await guest.persist();
  // A copy is flat, so the overlays that it is made from go with the source's volumes.
  const overlays = [
    ...(guest.domain.notes.leaving ?? []),
    ...luggage.holdings.stacks.flatMap((stack) => stack.overlays),
  ];
  await guest.note({ autostart: guest.domain.autostart, leaving: overlays.length > 0 ? overlays : undefined });
  try {
    await transfer(guest, luggage, target, uid);
  } catch (error) {
    // After anything but a refusal, a host or the lease may be gone, and the next run looks at both ends.
    if (!isFault(error) && !isDroverError(error, "unsupported")) throw error;
    const found = await finishMigration(site, have, move);
    if (found.host === to) return found;
    throw error;
  }
  return finishMigration(site, have, move);
}
