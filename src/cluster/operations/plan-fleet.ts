import { randomUUID } from "node:crypto";
import { mapLimited } from "../../base/concurrency.js";
import { isDroverError, messageOf, type Problem, throwIfAborted, ValidationError } from "../../base/errors.js";
import { parse } from "../../base/schema.js";
import type { Intent, Mobility } from "../../drivers/driver.js";
import type { LostVm } from "../../drivers/observed.js";
import type { DesiredFleet } from "../../model/desired.js";
import { expandFleet } from "../../model/expand.js";
import type { Fleet } from "../../model/fleet.js";
import type { Claimant } from "../../model/owners.js";
import { probesOf } from "../../model/probes.js";
import { type ApplyInput, type ApplyWork, planApply } from "../../plan/fleet/apply.js";
import { type Candidate, mayMove } from "../../plan/fleet/assign.js";
import { checkSubjects } from "../../plan/fleet/check.js";
import { Findings } from "../../plan/fleet/findings.js";
import { settleImages } from "../../plan/fleet/images.js";
import { matchFleet, type Subject } from "../../plan/fleet/match.js";
import { findExcluded } from "../../plan/fleet/only.js";
import { planRemovals, type Removals } from "../../plan/fleet/removals.js";
import { openClaims, wantVm } from "../../plan/fleet/want.js";
import { tasksOf } from "../../plan/graph.js";
import type { Only, Plan } from "../../plan/plan.js";
import type { Census } from "../../plan/state/census.js";
import { Holdings } from "../../plan/state/holdings.js";
import type { Presence } from "../../plan/state/presence.js";
import { appendTo, type Guest } from "../../plan/state/world.js";
import type { Task } from "../../plan/task.js";
import { planAssessedRemovals } from "../observe/removals.js";
import { type Survey, survey } from "../observe/world.js";
import type { Session } from "../session.js";
import { word } from "./call-options.js";

const READS_AT_ONCE = 32;

/** A fleet that can be planned, with the faults that are already known. */
export interface Declared {
  fleet: DesiredFleet;
  problems: Problem[];
}

export function declare(input: unknown): Declared {
  const { fleet, problems } = expandFleet(input);
  if (!fleet) throw new ValidationError("The fleet", problems);
  return { fleet, problems };
}

/** A fleet by its name, or by a declaration that has no faults. */
export function readFleet(fleet: Fleet | string): { name: string; declared?: DesiredFleet } {
  if (typeof fleet === "string") return { name: parse(word, fleet, "The fleet's name") };
  const { fleet: declared, problems } = declare(fleet);
  if (problems.length > 0) throw new ValidationError("The fleet", problems);
  return { name: declared.name, declared };
}

/** How a VM can move. Whatever keeps the driver from telling is a reason why it cannot. */
export async function assessMove(session: Session, guest: Guest): Promise<Mobility> {
  if (guest.phase === "unconfirmed") return { how: "never", reason: "it has a change that awaits its health gate" };
  try {
    const mobility = await session.read(guest.driver, "the check for a move", async (it, context) =>
      it.assessMove?.(guest, context),
    );
    return mobility ?? { how: "never", reason: "its driver cannot migrate" };
  } catch (error) {
    throwIfAborted(session.signal);
    return { how: "never", reason: messageOf(error) };
  }
}

function lostVmOf({ presence }: Subject): LostVm | undefined {
  if (presence?.status !== "absent" || presence.lostHost === undefined) return undefined;
  if (presence.record?.id === undefined) return undefined;
  const { id, name, cpus, memoryMiB, mark } = presence.record;
  return { id, name, host: presence.lostHost, cpus, memoryMiB, mark };
}

async function resolveSubject(session: Session, subject: Subject, findings: Findings): Promise<Candidate | undefined> {
  const { vm, group, platform, member, presence, have, previous } = subject;
  const inventory = { hosts: platform.hosts, found: platform.guests, silent: platform.silent };
  try {
    const resolution = await session.read(platform.name, `the check of ${vm.key}`, (it, context) =>
      it.resolve({ vm, have, inventory, lost: lostVmOf(subject) }, context),
    );
    if ("refused" in resolution) {
      for (const { path, message } of resolution.refused) findings.refuse(vm, path, message);
      return undefined;
    }
    const candidate: Candidate = { vm, group, platform, member, presence, have, previous, resolution };
    if (have && mayMove(candidate)) candidate.mobility = await assessMove(session, have);
    return candidate;
  } catch (error) {
    if (!isDroverError(error, "unreachable")) throw error;
    findings.block(vm, error.message);
    return undefined;
  }
}

async function checkPoolRoom({ runtime, signal }: Session, tasks: readonly Task[], findings: Findings): Promise<void> {
  const claims = new Map<string, string[]>();
  for (const task of tasks) {
    for (const { pool, key } of task.kind === "converge" ? openClaims(task.recipe) : []) appendTo(claims, pool, key);
  }
  for (const [pool, keys] of claims) {
    const description = runtime.pools.get(pool);
    if (description?.size === undefined) continue;
    const allocations = await runtime.registry.list(pool, { signal });
    const held = new Set(allocations.map(({ key }) => key));
    const free = description.size - allocations.filter(({ value }) => description.contains(value)).length;
    const needed = keys.filter((key) => !held.has(key)).length;
    const message = `The pool has ${free} free, and this needs ${needed}. Widen it, or delete VMs in an earlier apply.`;
    if (needed > free) findings.add({ path: `pools.${pool}`, message }, "pool-exhausted");
  }
}

async function askForReviews(session: Session, work: ApplyWork, findings: Findings): Promise<void> {
  const intents = new Map<string, Intent[]>();
  for (const task of tasksOf(work)) {
    if (task.kind !== "converge" || !session.runtime.driver(task.member.driver).review) continue;
    appendTo(intents, task.member.driver, { have: task.recipe.have, want: wantVm(task.recipe) });
  }
  for (const [driver, own] of intents) {
    const review = await session.read(driver, "the review of the plan", async (it, context) =>
      it.review?.(own, context),
    );
    for (const { code = "no-capacity", ...problem } of review?.refused ?? []) findings.add(problem, code);
    work.plan.warnings.push(...(review?.warnings ?? []));
  }
}

/** The deletions that `only` does not leave out. */
async function planUnlisted(
  session: Session,
  unlisted: [string, Presence][],
  owner: Claimant | undefined,
  findings: Findings,
): Promise<Removals> {
  const rules = { owner, deleteKeptDisks: false };
  const where = (isExcluded: boolean): [string, Presence][] =>
    unlisted.filter(([key]) => findings.excluded.has(key) === isExcluded);
  const spared = planRemovals(where(true), rules);
  for (const { key } of [...spared.tasks.map(({ step }) => step), ...spared.blocked]) findings.leftOut.add(key);
  const removals = await planAssessedRemovals(session, where(false), rules);
  return { ...removals, members: [...removals.members, ...spared.members] };
}

export interface FleetPlanning {
  owner?: Claimant | undefined;
  reviewed?: Plan | undefined;
  only?: Only | undefined;
  restart?: ApplyInput["restart"];
}

/** Observes, asks the drivers what only they know, and hands the rest to the pure planner. It writes nothing. */
export async function planFleet(
  session: Session,
  { fleet, problems }: Declared,
  options: FleetPlanning,
): Promise<{ seen: Survey; work: ApplyWork }> {
  const { runtime, signal } = session;
  const findings = new Findings(fleet);
  for (const problem of problems) findings.add(problem);
  const vms = fleet.groups.flatMap(({ members }) => members);
  try {
    for (const { policy, path } of fleet.groups) {
      for (const probe of probesOf(policy.health).filter(({ via, exec, cloudInit }) => via ?? exec ?? cloudInit)) {
        await runtime.routes.check(probe).catch((error: unknown) => {
          findings.add({ path: `${path && `${path}.`}rollout.health`, message: messageOf(error) });
        });
      }
    }
    const seen = await survey(session, ({ byKey }) =>
      vms.every(({ key, formerly }) => [key, ...formerly].some((it) => byKey.has(it))),
    );
    const { world } = seen;
    const census = seen.censuses.get(fleet.name) as Census;
    const disowned = vms.some(({ adopt }) => adopt) ? await runtime.books.disowned.list({ signal }) : new Map();
    if (options.only) findings.excluded = findExcluded(options.only, fleet, census.byKey, findings);
    await session.pause();
    const matching = matchFleet({ fleet, census, world, disowned, mintUid: randomUUID }, findings);
    settleImages(matching.subjects, (driver) => runtime.driver(driver).capabilities?.images !== undefined, findings);
    await session.pause();
    const holdings = new Holdings(world);
    const subjects = checkSubjects(
      matching.subjects,
      { world, pools: runtime.pools, holdings, doubt: census.doubt },
      findings,
    );
    const resolved = await mapLimited(subjects, READS_AT_ONCE, (it) => resolveSubject(session, it, findings));
    const candidates = resolved.filter((candidate) => candidate !== undefined);

    const { placement } = runtime.settings;
    const after =
      placement.strategy === "round-robin" ? await runtime.books.values.get("round-robin", { signal }) : undefined;
    const { owner, reviewed, restart } = options;
    const unlisted = restart ? [] : [...matching.unlisted, ...census.superseded];
    const removals = await planUnlisted(session, unlisted, owner, findings);
    const planning = planApply({
      fleet,
      world,
      census,
      matching,
      candidates,
      removals,
      findings,
      pools: runtime.pools,
      holdings,
      placement: { ...placement, after },
      owner,
      reviewed,
      only: options.only,
      restart,
    });
    const work = await session.compute(planning);
    await checkPoolRoom(session, tasksOf(work), findings);
    await askForReviews(session, work, findings);
    findings.throwIfRefused();
    work.plan.warnings = [...new Set([...work.plan.warnings, ...session.warnings])];
    session.warnings.clear();
    return { seen, work };
  } catch (error) {
    // The faults of the input come first, even if the platform could not be asked for more.
    if (problems.length > 0 && !(error instanceof ValidationError)) findings.throwIfRefused();
    throw error;
  }
}
