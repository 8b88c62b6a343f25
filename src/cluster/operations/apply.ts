import * as z from "zod/mini";
import type { CallOptions, WriteOptions } from "../../base/call.js";
import type { Found } from "../../drivers/observed.js";
import type { DesiredFleet, DesiredIpv6 } from "../../model/desired.js";
import type { Fleet } from "../../model/fleet.js";
import type { ApplyWork } from "../../plan/fleet/apply.js";
import { onlySchema } from "../../plan/fleet/only.js";
import { assertLossAllowed } from "../../plan/guard.js";
import { type AllowDataLoss, allowDataLossSchema } from "../../plan/permission.js";
import type { Only, Plan } from "../../plan/plan.js";
import { readPlan } from "../../plan/review.js";
import type { World } from "../../plan/state/world.js";
import { noteRestart } from "../execute/restart-progress.js";
import { perform } from "../execute/run.js";
import { updateState } from "../execute/sync.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, claimantOf, ownerShape } from "./call-options.js";
import { declare, planFleet } from "./plan-fleet.js";

/** The options of `cluster.plan`. */
export interface PlanOptions extends CallOptions {
  /** A token to stamp on the fleet's VMs. With one, only VMs that carry it are deleted. */
  owner?: string | undefined;
  /** Where `owner` lives. A VM of another stack is shared, and is deleted by the last of them to let go. */
  stack?: string | undefined;
  /** `true` takes a VM from other stacks outright, and `false` refuses one that another stack has. */
  takeOver?: boolean | undefined;
  /**
   * What may be lost: keys, narrower entries such as `{ group: "web", rootDisk: true }`, or `true` for all. Given to
   * `plan`, it refuses what `apply` would.
   */
  allowDataLoss?: AllowDataLoss | undefined;
  /** Limits the work to some groups and keys. Floors still count whole groups. A reviewed plan brings its own. */
  only?: Only | undefined;
}

/** The options of `cluster.apply`. */
export interface ApplyOptions extends PlanOptions, WriteOptions {
  /** A reviewed plan. Its hosts are kept, and anything more than it is refused. */
  plan?: Plan | undefined;
}

const planShape = { ...ownerShape, allowDataLoss: z.optional(allowDataLossSchema), only: z.optional(onlySchema) };

/**
 * Whose addresses are worth asking a guest for. Marks hold those that Drover gave out. The others matter for an adoption,
 * for a declared address, and for an apply that draws on a pool or reports its own VMs.
 */
function addressesToSee({ name, groups }: DesiredFleet, isApply: boolean): (guest: Found) => boolean {
  const vms = groups.flatMap(({ members }) => members);
  const mayClash = (it: DesiredIpv6 | undefined): boolean =>
    (it?.address ?? (isApply ? it?.pool : undefined)) !== undefined;
  const needsOthers = vms.some(
    ({ adopt, networks }) => adopt || networks?.some((nic) => mayClash(nic) || mayClash(nic.ipv6)),
  );
  return ({ mark, nics }) => {
    if (!isApply) return needsOthers && !mark;
    return mark?.fleet === name || (needsOthers && nics.some((_, index) => mark?.nics[index]?.address === undefined));
  };
}

export const plan = async (runtime: Runtime, fleet: Fleet, options?: PlanOptions): Promise<Plan> =>
  (await planWithWorld(runtime, fleet, options)).plan;

/** A plan, and what was seen in making it. */
export async function planWithWorld(
  runtime: Runtime,
  fleet: Fleet,
  options: PlanOptions = {},
): Promise<{ plan: Plan; world: World }> {
  checkOptions("plan", options, planShape);
  const declared = declare(fleet);
  const needsAddresses = addressesToSee(declared.fleet, false);
  const scope = { fleets: [declared.fleet.name], readOnly: true, needsAddresses, signal: options.signal };
  return withSession(runtime, scope, async (session) => {
    const { seen, work } = await planFleet(session, declared, { owner: claimantOf(options), only: options.only });
    assertLossAllowed(work.plan, options.allowDataLoss ?? true);
    return { plan: work.plan, world: seen.world };
  });
}

/** Notes where round-robin stopped. */
export async function noteRoundRobin({ runtime, signal }: Session, { after }: ApplyWork): Promise<void> {
  if (after !== undefined) await runtime.books.values.update("round-robin", () => after, { signal });
}

export async function apply(runtime: Runtime, fleet: Fleet, options: ApplyOptions = {}): Promise<Result> {
  checkOptions("apply", options, { ...planShape, plan: z.optional(z.unknown()) });
  const reviewed = options.plan === undefined ? undefined : readPlan(options.plan);
  const declared = declare(fleet);
  const { name } = declared.fleet;
  const needsAddresses = addressesToSee(declared.fleet, true);
  // A fleet with faults is still planned, to find the rest of them, but takes no lock.
  const scope = { fleets: [name], readOnly: declared.problems.length > 0, needsAddresses, signal: options.signal };
  return withSession(runtime, scope, (session) =>
    perform(session, async () => {
      const { seen, work } = await planFleet(session, declared, {
        owner: claimantOf(options),
        reviewed,
        only: options.only ?? reviewed?.only,
      });
      const consent = { declared: declared.fleet, allowDataLoss: options.allowDataLoss, reviewed };
      const begin = async (): Promise<void> => {
        const state = seen.world.fleets.get(name)?.state;
        // A restart or a restore that was given up must not make a much later one skip VMs.
        if (state?.restart) await noteRestart(session, name, undefined);
        const handsOff = work.handsOff.length > 0 ? work.handsOff : undefined;
        if (handsOff ?? state?.handsOff ?? state?.snapshotRun)
          await updateState(session, name, () => ({ handsOff, snapshotRun: undefined }));
        await noteRoundRobin(session, work);
      };
      return { seen, work, consent, begin };
    }),
  );
}
