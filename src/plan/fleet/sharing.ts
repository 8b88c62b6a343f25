import { describeStacks, judgeSharing, rivalsOf } from "../../model/owners.js";
import type { Findings } from "./findings.js";
import type { Recipe } from "./recipe.js";

/** Says that another stack owns the VM too, and refuses what that stack must be spared. */
export function checkSharing({ vm, have, owner }: Recipe, losesData: boolean, findings: Findings): void {
  const sharing = owner && judgeSharing(`A VM of the fleet "${vm.fleet}"`, have?.mark, owner);
  if (!owner || !sharing) return;
  const rivals = rivalsOf(have?.mark, owner);
  if (sharing.isRefused) findings.refuse(vm, "name", sharing.message, "not-owned");
  else if (losesData && rivals.length > 0) {
    const message = `${vm.name} is shared with ${describeStacks(rivals)}, so its data stays. Remove it there, or set takeOver.`;
    findings.refuse(vm, "name", message, "not-owned");
  } else findings.warnings.add(sharing.message);
}
