import { randomUUID } from "node:crypto";
import { isDroverError } from "../../../base/errors.js";
import type { Difference } from "../../diff.js";
import { DEFAULTS_EDITION } from "../domain/defaults.js";
import { isActive } from "../domain/domain.js";
import { formatDefinition } from "../domain/order.js";
import { packPrevious } from "../domain/previous.js";
import type { Notes } from "../domain/record.js";
import type { Want } from "../plan/resolve.js";
import { DEFINE_VALIDATE, UNDEFINE } from "../rpc/constants.js";
import { FAULT, isFault, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { readStacks } from "../storage/holdings.js";
import { baseName } from "../storage/names.js";
import { poolsOf, volumeOf } from "../storage/pools.js";
import { element, setChild, type XmlElement } from "../xml.js";
import { placeLog, placeNvram } from "./contents.js";
import { rootOf } from "./disks.js";
import type { Guest } from "./guest.js";
import { fitDisks, makeParts, type Parts } from "./parts.js";
import { start, stop } from "./power.js";
import { shape } from "./shape.js";

/** The domain's definition and notes as they are to be. It only reads. */
async function draft(
  guest: Guest,
  want: Want,
  parts: Parts,
  differences: readonly Difference[],
): Promise<{ definition: XmlElement; notes: Notes }> {
  const { session, domain } = guest;
  const { mark, notes, nics, ref } = domain;
  const { uid } = want.mark;
  const [definition, pools] = await Promise.all([guest.definition(), poolsOf(session)]);
  const canRevert = want.vm.state === "running" && notes.unfinished !== "create";
  const previous = canRevert ? (notes.previous ?? packPrevious(definition, mark, notes)) : undefined;

  const removed = differences.filter(({ kind }) => kind === "disk-removed").map(({ item }) => item);
  const left = await readStacks({ ...domain, disks: fitDisks(definition, parts, removed, uid) }, pools);
  const dropped = left.flatMap(({ disk, base }) => (disk?.role === "data" && base ? [baseName(base)] : []));
  const overlays = left.flatMap((stack) => stack.overlays);

  const root = rootOf(guest);
  const pool = parts.root?.pool ?? (root && volumeOf(root, pools)?.pool);
  // Only a VM that Drover built has its uid for a uuid. An adopted one keeps the devices that it came with.
  const isOutdated = ref.uuid === uid && (notes.defaults ?? 0) < DEFAULTS_EDITION;
  const hatch = await shape(session, definition, want, {
    nvram: placeNvram(pool, want, ref.uuid),
    defaults: isOutdated ? { log: pool && (await placeLog(pool, uid)) } : undefined,
    macs: (mark?.nics ?? nics.slice(0, want.nics?.length)).map(({ mac }) => mac),
    networks: nics.map(({ network }) => network),
    hatch: notes.hatch,
  });
  const changes: Notes = {
    ...parts.seed?.notes,
    ...(isOutdated && { defaults: DEFAULTS_EDITION }),
    ...(overlays.length > 0 && { leaving: [...(notes.leaving ?? []), ...overlays] }),
    hatch,
    previous,
    dropped: [...(notes.dropped ?? []), ...dropped],
    unfinished: notes.unfinished ?? "change",
  };
  return { definition, notes: { ...notes, ...changes } };
}

/**
 * Throws whatever the daemon has against a definition. libvirt has no call for that, but it checks all else before it
 * refuses a second uuid for a name.
 */
async function rehearse({ session }: Guest, definition: XmlElement): Promise<void> {
  setChild(definition, "uuid", element("uuid", {}, randomUUID()));
  setChild(definition, "metadata", undefined);
  setChild(definition, "sysinfo", undefined);
  const defining = session.send(CALL.define, formatDefinition(definition), DEFINE_VALIDATE);
  // It is taken only if the domain has left the host this very moment.
  const stray = await unlessFault(defining, FAULT.operationFailed);
  if (stray) await session.send(CALL.undefine, stray, UNDEFINE.keepNvram);
}

/**
 * Stops the guest and swaps its definition, mark included, in one write. The live and the saved definition therefore
 * never differ, and a guest that will not shut down is left as it was.
 */
export async function redefine(guest: Guest, want: Want, differences: readonly Difference[]): Promise<void> {
  const parts = await makeParts(guest, want, differences);
  const wasActive = isActive(guest.domain);
  const isHatchNew = differences.some(({ kind }) => kind === "driverOptions");
  if (wasActive && isHatchNew) await rehearse(guest, (await draft(guest, want, parts, differences)).definition);
  await stop(guest);
  try {
    const { definition, notes } = await draft(guest, want, parts, differences);
    await guest.define(definition, { mark: want.mark, notes }, isHatchNew);
  } catch (error) {
    if (wasActive && (isFault(error) || isDroverError(error, "not-found"))) await start(guest);
    throw error;
  }
}
