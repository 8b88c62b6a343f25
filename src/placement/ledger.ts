import { DroverError } from "../base/errors.js";
import { buildModel } from "./build-model.js";
import { put } from "./model.js";
import { refusal, shortages } from "./reasons.js";
import { filterReason, toCandidate } from "./strategies.js";
import type { ConstraintOptions, FilterHost, Resources, Snapshot } from "./types.js";

/** Answers what-if questions about single VMs, one after another. It leaves `together` to its caller. */
export interface Ledger {
  /**
   * Why the VM, at `size` if one is given, does not fit `host`; `undefined` if it does.
   * On the VM's own host only its growth is judged, so a cordon or an old breach never forces a move.
   */
  whyNot(name: string, host: string, size?: Partial<Resources>): string | undefined;
  /** The hosts that a strategy's filter refuses for the VM, with its reasons. */
  refusedBy(filter: FilterHost, name: string): Record<string, string>;
  /** Counts the VM on `host` (or nowhere), and at `size`, in later answers. */
  record(name: string, host: string | undefined, size?: Partial<Resources>): void;
}

/** For Drover's own planners: the snapshot is not validated. */
export function openLedger({ hosts, vms }: Snapshot, options: ConstraintOptions = {}): Ledger {
  const apart = vms.map((vm) => (vm.together === undefined ? vm : { ...vm, together: undefined }));
  const { nodes, nodeByName, units } = buildModel({ hosts, vms: apart }, options);
  const unitByName = new Map(units.map((unit) => [unit.vms[0].name, unit]));
  const find = <T>(known: ReadonlyMap<string, T>, noun: string, name: string): T => {
    const found = known.get(name);
    if (found) return found;
    throw new DroverError("not-found", `The snapshot has no ${noun} ${JSON.stringify(name)}. Check the name.`);
  };
  const resized = (old: Resources, size: Partial<Resources> = {}): Resources => ({
    cpus: size.cpus ?? old.cpus,
    memoryMiB: size.memoryMiB ?? old.memoryMiB,
    diskGiB: size.diskGiB ?? old.diskGiB,
  });
  return {
    whyNot(name, host, size) {
      const unit = find(unitByName, "VM", name);
      const node = find(nodeByName, "host", host);
      const wanted = resized(unit, size);
      if (unit.node !== node) return refusal({ ...unit, ...wanted }, node);
      const growth = {
        cpus: wanted.cpus - unit.cpus,
        memoryMiB: wanted.memoryMiB - unit.memoryMiB,
        diskGiB: wanted.diskGiB - unit.diskGiB,
      };
      return shortages(node, growth, " more").join("; ") || undefined;
    },
    refusedBy(filter, name) {
      const unit = find(unitByName, "VM", name);
      const answers = nodes.map((node) => [node.name, filterReason({ filter }, unit, toCandidate(node))]);
      return Object.fromEntries(answers.filter(([, reason]) => reason !== undefined));
    },
    record(name, host, size) {
      const unit = find(unitByName, "VM", name);
      const node = host === undefined ? undefined : find(nodeByName, "host", host);
      put(unit, undefined);
      Object.assign(unit, resized(unit, size));
      put(unit, node);
    },
  };
}
