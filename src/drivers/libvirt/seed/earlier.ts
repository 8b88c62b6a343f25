import type { Difference, DifferenceKind } from "../../diff.js";
import type { Domain } from "../domain/domain.js";
import type { Want } from "../plan/resolve.js";
import { chainOf } from "../storage/chain.js";
import { readName } from "../storage/names.js";
import { MIB, poolsOf, volumeAt } from "../storage/pools.js";
import { readStart } from "../storage/volumes.js";
import type { SeedFiles } from "./files.js";
import { isSeed, LABEL_BYTES, readSeed } from "./iso.js";
import { unwrap } from "./qcow2.js";

const LARGEST_SEED_BYTES = 32 * MIB;
const NETWORKING: readonly DifferenceKind[] = ["addressing", "nic-added", "nic-changed", "nic-removed"];

/** The seed that a domain has before a change. */
export interface EarlierSeed {
  /** The targets of all its seeds. cloud-init would pick any one of two, so a new seed replaces them all. */
  targets: string[];
  /** Empty if it has none, or none that can be read. */
  files: SeedFiles;
  /** Its network settings were written by someone else. */
  isForeign: boolean;
}

export async function readEarlierSeed(domain: Domain): Promise<EarlierSeed> {
  const pools = await poolsOf(domain.session);
  const own = domain.disks.filter(({ role }) => role === "seed");
  const seed: EarlierSeed = {
    targets: [],
    files: new Map(),
    isForeign: domain.notes.inheritsNetwork ?? own.length === 0,
  };
  for (const disk of own.length > 0 ? own : domain.disks.filter(({ role }) => role !== "root")) {
    const bottom = (await chainOf(disk, pools)).at(-1) ?? "";
    const volume = volumeAt(bottom, pools);
    const role = disk.role === "seed" ? "seed" : readName(bottom)?.role;
    if (role !== "seed" && !(volume && role !== "data" && isSeed(await readStart(volume, LABEL_BYTES)))) continue;
    seed.targets.push(disk.target);
    if (volume) seed.files = readSeed(unwrap(await readStart(volume, LARGEST_SEED_BYTES), LARGEST_SEED_BYTES));
  }
  return seed;
}

const has = (differences: readonly Difference[], ...kinds: readonly DifferenceKind[]): boolean =>
  differences.some(({ kind }) => kinds.includes(kind));

/** Whether a change gives the VM a new seed. */
export function needsSeed({ disks }: Domain, { vm, nics }: Want, differences: readonly Difference[]): boolean {
  const isFirst = !disks.some(({ role }) => role === "seed") && (vm.cloudInit ?? nics) !== undefined;
  return has(differences, "cloudInit", ...NETWORKING) || (isFirst && has(differences, "image"));
}

/** Whether the new seed takes the earlier one's network settings as they are, with all that a spec cannot say. */
export function keepsNetwork(earlier: EarlierSeed, { vm, nics }: Want, differences: readonly Difference[]): boolean {
  if (!nics) return true;
  const { dns, searchDomains } = vm.cloudInit ?? {};
  const isChanged = has(differences, ...NETWORKING) || Boolean(dns?.length || searchDomains?.length);
  return earlier.isForeign && earlier.files.has("network-config") && !isChanged;
}
