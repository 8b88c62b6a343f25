import type { Wanted } from "../../drivers/driver.js";
import type { DesiredVm } from "../../model/desired.js";
import type { Mark, MarkNic, MarkRules } from "../../model/mark.js";
import { withUnknownFields } from "../../model/mark-format.js";
import { claim, isOwnedBy, type Ownership } from "../../model/owners.js";
import { addressesIn, type Claim } from "../state/world.js";
import { digestsOf } from "./digests.js";
import { type Allocated, completeNic, markNicsOf } from "./nics.js";
import type { Recipe } from "./recipe.js";

export const isAdoption = ({ have }: Pick<Recipe, "have">): boolean => have !== undefined && !have.mark;

/** The allocations that the VM still needs. */
export function openClaims(recipe: Recipe): Claim[] {
  return addressesIn({ nics: markNicsOf(recipe) }).flatMap(({ pool, claim: key, address }) =>
    pool !== undefined && key !== undefined && address === undefined ? [{ pool, key }] : [],
  );
}

/** A kept disk that is not attached now stays in the mark, so that no deletion takes it for a leftover. */
function disksOf({ vm, previous, have }: Recipe): Mark["disks"] {
  if (!vm.disks) return previous?.disks ?? [];
  const declared = vm.disks.map(({ name, keep, storage }) => ({ name, keep, storage }));
  const isDetached = (name: string): boolean => ![...declared, ...(have?.disks ?? [])].some((it) => it.name === name);
  return [...declared, ...(have?.mark?.disks ?? []).filter(({ name, keep }) => keep && isDetached(name))];
}

export function rulesOf({ placement, group, protect, failover, state }: DesiredVm): MarkRules {
  const { host: pin, labels, together } = placement;
  return {
    pin,
    labels,
    together,
    spread: group?.spread,
    spreadOver: group?.spreadOver,
    protect: protect || undefined,
    failover: failover || undefined,
    stopped: state === "stopped" || undefined,
  };
}

/** A VM that is made anew owes nothing to the stacks that owned the one before it. */
function ownershipOf({ previous, have, owner }: Recipe): Ownership {
  return claim(have || !owner || isOwnedBy(previous, owner.owner) ? previous : undefined, owner);
}

/** The VM as it should be, with the mark that it has once the step is through. */
export function wantVm(recipe: Recipe, allocated?: Allocated): Wanted {
  const { vm, uid, previous, have } = recipe;
  const values = markNicsOf(recipe, allocated);
  const nics = vm.networks?.map((nic, index) => completeNic(recipe, nic, index, values[index] as MarkNic));
  const host = have?.host ?? recipe.host;
  const mark: Mark = {
    fleet: vm.fleet,
    key: vm.key,
    uid,
    generation: (previous?.generation ?? 0) + 1,
    id: recipe.id,
    ...ownershipOf(recipe),
    store: recipe.storeId,
    group: vm.group?.name,
    spare: vm.spare,
    image: vm.image ?? previous?.image,
    nics: values,
    disks: disksOf(recipe),
    digests: digestsOf(recipe, nics),
    rules: Object.assign(rulesOf(vm), recipe.groupRules),
    heldOn: vm.state === "stopped" ? (host ?? undefined) : undefined,
    notes: have?.mark?.notes,
  };
  const { cpus, memoryMiB, hostDiskMiB, excluded, warnings, resolved } = recipe.resolution;
  return {
    cpus,
    memoryMiB,
    hostDiskMiB,
    excluded,
    warnings,
    resolved,
    vm,
    id: recipe.id,
    host,
    nics,
    mark: withUnknownFields(mark, previous),
  };
}
