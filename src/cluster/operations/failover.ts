import * as z from "zod/mini";
import { mapLimited } from "../../base/concurrency.js";
import { DroverError, messageOf, throwIfAborted, ValidationError } from "../../base/errors.js";
import { durationSchema } from "../../base/schema.js";
import { listed } from "../../base/text.js";
import { parseDuration } from "../../base/units.js";
import type { LostVm } from "../../drivers/observed.js";
import type { DesiredFleet } from "../../model/desired.js";
import { lostHostOf, runsAfterFailover } from "../../model/pending.js";
import { type Casualty, findCasualties, findUnfinished, preparedOn } from "../../plan/hosts/casualties.js";
import { type Assessed, type FailoverWork, planFailover, type StrandedVm } from "../../plan/hosts/failover.js";
import { Roster } from "../../plan/hosts/roster.js";
import { assertWithinReview, readRehearsal } from "../../plan/review.js";
import { answers, describeIsolation, isKnownOff, isLeftBehind, silentHostsOf } from "../../plan/state/outage.js";
import { guestsOf, type Platform, type VmRecord, type World } from "../../plan/state/world.js";
import { updateOutage } from "../execute/outages.js";
import { type Proposal, perform } from "../execute/run.js";
import { saveRecord } from "../execute/writes.js";
import { observeWorld, type Survey, survey } from "../observe/world.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { type Session, withSession } from "../session.js";
import { checkOptions, flag, type ReviewOptions, reviewShape } from "./call-options.js";
import { assertKnown } from "./cordon.js";
import { readHosts } from "./drain.js";
import { fenceHosts } from "./fence.js";
import { declareFleets, requireFleets, withFleetsFound } from "./host-operation.js";
import type { FailoverOptions, FailoverResult, HealOptions, HealResult } from "./host-types.js";

const READS_AT_ONCE = 16;

interface Request extends ReviewOptions {
  /** The hosts to fail over. */
  hosts: readonly string[];
  /** Unattended: a host that answers again is passed over, and none is fenced for VMs that were stopped anyway. */
  isHealing: boolean;
  declared: readonly DesiredFleet[];
  fenced?: boolean | undefined;
  relaxSpread?: boolean | undefined;
}

interface Situation {
  seen: Survey;
  casualties: Assessed[];
  work: FailoverWork;
  /** The VMs on the hosts that have no `failover: true`. */
  unprepared: StrandedVm[];
}

function assertSilent(hosts: readonly string[], world: World): void {
  assertKnown("failover", hosts, world);
  const host = hosts.find((it) => answers(world, it));
  if (host === undefined) return;
  const remedy = "Drain it to move its VMs, or apply their fleets to start any that are down.";
  throw new DroverError("conflict", `${host} answers, so it is not failed over. ${remedy}`, { host });
}

function assertNotIsolated(platform: Platform, world: World): void {
  const doubt = describeIsolation(platform, world);
  if (doubt === undefined) return;
  const remedy = "Run it from where most hosts answer, or list those that are off for good in goneHosts.";
  const message = `Nothing is failed over while ${doubt}, since it may be this runner that is cut off. ${remedy}`;
  throw new DroverError("unreachable", message, { retryable: true });
}

async function listPrepared(session: Session, { name }: Platform, records: readonly VmRecord[]): Promise<LostVm[]> {
  const { failover } = session.runtime.driver(name).capabilities ?? {};
  if (!failover) return [];
  return preparedOn(
    name,
    await session.read(name, "the list of failover VMs", (_, context) => failover.list(context)),
    records,
  );
}

async function assess(session: Session, casualty: Casualty): Promise<Assessed> {
  const { member, lost } = casualty;
  const { failover } = session.runtime.driver(member.driver).capabilities ?? {};
  const takeover = await session
    .read(member.driver, `the check for the failover of ${member.key}`, async (_, context) =>
      failover?.assess(lost, context),
    )
    .catch((error: unknown) => {
      throwIfAborted(session.signal);
      return { refused: [{ path: "", message: messageOf(error) }] };
    });
  return { ...casualty, takeover: takeover ?? {}, isSelfPlacing: failover?.placement === "platform" };
}

function findUnprepared(records: readonly VmRecord[], dead: readonly string[], world: World): StrandedVm[] {
  const elsewhere = guestsOf(world).filter(({ host }) => host !== null && answers(world, host));
  const uids = new Set(elsewhere.map(({ mark }) => mark?.uid));
  const reason = "It does not have failover: true. It comes back with its host, or is rebuilt through goneHosts.";
  return records.flatMap(({ name, host, created, mark: { fleet, key, uid, rules } }) =>
    created && !rules.failover && host !== null && dead.includes(host) && !uids.has(uid)
      ? [{ fleet, key, name, host, reason }]
      : [],
  );
}

/** The fleets with a copy that a failover may have left behind, which `perform` clears. */
function fleetsWithStaleCopies(world: World): string[] {
  const uids = new Set<string>();
  return guestsOf(world).flatMap((guest) => {
    if (!guest.mark?.rules.failover) return [];
    const isTwin = uids.has(guest.mark.uid);
    uids.add(guest.mark.uid);
    const { fleet } = guest.mark;
    return isTwin || isLeftBehind(guest, world) ? [fleet] : [];
  });
}

/** Observes and plans. `unfenced` are hosts whose fence has failed, which count as merely silent. */
async function assessOutage(session: Session, request: Request, unfenced: readonly string[] = []): Promise<Situation> {
  const { runtime, signal } = session;
  const seen = await survey(session);
  const { censuses } = seen;
  const outages = [...seen.world.outages].filter(([host]) => !unfenced.includes(host));
  const world = { ...seen.world, outages: new Map(outages) };
  if (!request.isHealing) assertSilent(request.hosts, world);
  const dead = request.hosts.filter((host) => !answers(world, host) && !unfenced.includes(host));
  const records = dead.length > 0 ? [...(await runtime.books.vms().list({ signal })).values()] : [];
  const found: Casualty[] = [];
  for (const platform of world.platforms.values()) {
    if (!dead.some((host) => world.gone.has(host) || silentHostsOf(platform).includes(host))) continue;
    assertNotIsolated(platform, world);
    found.push(...findCasualties(await listPrepared(session, platform, records), { platform, world, censuses, dead }));
  }
  const begun = [...world.platforms.values()]
    .flatMap(findUnfinished)
    .filter(({ mark }) => request.isHealing || dead.includes(lostHostOf(mark) ?? ""));
  const fleets = [...found.map(({ member }) => member.fleet), ...begun.map(({ mark }) => mark.fleet)];
  requireFleets(session, request.isHealing ? [...fleets, ...fleetsWithStaleCopies(world)] : fleets);

  const roster = new Roster(world, censuses, request.declared);
  const isWorthAFence = found.some(({ lost }) => runsAfterFailover(lost.mark));
  const wanted = found.filter(
    ({ needsOff }) => !request.isHealing || isWorthAFence || needsOff.every((it) => isKnownOff(world, it)),
  );
  const casualties = await mapLimited(wanted, READS_AT_ONCE, (casualty) => assess(session, casualty));
  const uids = new Set(found.map(({ member }) => member.uid));
  const unfinished = begun.flatMap((guest) => (uids.has(guest.mark.uid) ? [] : (roster.memberOf(guest) ?? [])));
  const { relaxSpread = false } = request;
  const work = planFailover(roster, { casualties, unfinished, relaxSpread, placement: runtime.settings.placement });
  return { seen, casualties, work, unprepared: findUnprepared(records, dead, world) };
}

/** The hosts to power off. A VM that only waits for another silent host counts, so that two calls do what one would. */
function hostsToFence({ casualties, work }: Situation, { isHealing }: Request): string[] {
  const stranded = new Set(work.stranded.map(({ fleet, key }) => `${fleet}\0${key}`));
  const coming = casualties.filter(
    ({ member, awaitsOthers }) => !stranded.has(`${member.fleet}\0${member.key}`) || (awaitsOthers && !isHealing),
  );
  return [...new Set(coming.flatMap(({ needsOff }) => needsOff))];
}

/** The fleets stay locked from before the fence, so that no apply starts a VM on a host that returns meanwhile. */
async function underLocks(session: Session, request: Request): Promise<FailoverResult> {
  let situation = await assessOutage(session, request);
  // Once a host is off, its VMs must start wherever they can, so a review binds only up to here.
  const reviewed = readRehearsal(request.plan);
  if (reviewed) assertWithinReview(situation.work.plan, reviewed);
  const toFence = hostsToFence(situation, request);
  const failures = session.isReadOnly
    ? []
    : await fenceHosts(session, toFence, { ...request, world: situation.seen.world });
  const unfenced = failures.flatMap(({ host }) => host ?? []);
  const fenced = toFence.filter((host) => !unfenced.includes(host));
  const [failure] = failures;
  if (failure && fenced.length === 0) throw failure;
  // With a record, a VM that the store had lost keeps its addresses and its key.
  for (const { member } of session.isReadOnly || fenced.length === 0 ? [] : situation.casualties) {
    const stored = situation.seen.world.fleets.get(member.fleet)?.records.get(member.uid);
    if (!stored?.created) await saveRecord(session, member, member.record);
  }

  const propose = async (): Promise<Proposal> => {
    if (!session.isReadOnly) situation = await assessOutage(session, request, unfenced);
    const late = session.isReadOnly ? [] : hostsToFence(situation, request).filter((host) => !fenced.includes(host));
    if (late.length > 0)
      throw new DroverError("plan-changed", `The VMs of ${listed(late)} have changed meanwhile. Run it again.`);
    const { seen, work } = situation;
    const blocked = [
      ...failures.map(({ host = "", message }) => ({ key: host, reason: message })),
      ...work.plan.blocked,
    ];
    return { seen, work: { ...work, plan: { ...work.plan, blocked } } };
  };
  const complete = (result: Result): FailoverResult => {
    const { work, unprepared } = situation;
    const warnings = unprepared.map(({ key, host }) => `${key} stays down with ${host}: it has no failover: true.`);
    return {
      ...result,
      warnings: [...result.warnings, ...warnings],
      fenced,
      stranded: [...work.stranded, ...unprepared],
    };
  };
  return perform(session, propose).then(complete, (error: unknown) => {
    if (error instanceof ApplyError) Object.assign(error.result, complete(error.result));
    throw error;
  });
}

const sharedShape = (): z.core.$ZodLooseShape => ({
  fleets: z.optional(z.array(z.unknown())),
  ...reviewShape,
  relaxSpread: flag,
});

function refuseWithoutFence(call: string, remedy: string): never {
  const message = `A silent host may still run its VMs, so it must be powered off first. Give the cluster a fence${remedy}.`;
  throw new ValidationError(`The call to ${call}`, [{ path: "fence", message }]);
}

export async function failover(
  runtime: Runtime,
  hosts: string | readonly string[],
  options: FailoverOptions = {},
): Promise<FailoverResult> {
  checkOptions("failover", options, { ...sharedShape(), fenced: flag });
  const request = { ...options, hosts: readHosts(hosts), isHealing: false, declared: declareFleets(options.fleets) };
  if (!runtime.settings.fence && !options.fenced && !options.dryRun)
    refuseWithoutFence("failover", ", or power the host off yourself and pass fenced: true");
  const scope = { fleets: [], readOnly: options.dryRun, signal: options.signal };
  return withFleetsFound(runtime, scope, (session) => underLocks(session, request));
}

/** Since when each host has been silent. The store remembers that from pass to pass. */
async function noteSilences(session: Session): Promise<Map<string, number>> {
  const { runtime, signal } = session;
  const world = await observeWorld(session);
  const cordons = await runtime.books.cordons.list({ signal });
  const now = runtime.clock.now();
  const since = new Map<string, number>();
  for (const [host, { silentSince }] of session.isReadOnly ? [] : world.outages) {
    if (silentSince !== undefined && answers(world, host))
      await updateOutage(session, host, (it) => ({ ...it, silentSince: undefined }));
  }
  for (const host of [...world.platforms.values()].flatMap(silentHostsOf)) {
    // `maintain` reboots its hosts on purpose.
    if (cordons.get(host)?.by !== undefined) continue;
    const outage = session.isReadOnly
      ? world.outages.get(host)
      : await updateOutage(session, host, (it) => ({ ...it, silentSince: it.silentSince ?? now }));
    since.set(host, outage?.silentSince ?? now);
  }
  return since;
}

export async function heal(runtime: Runtime, options: HealOptions = {}): Promise<HealResult> {
  checkOptions("heal", options, { ...sharedShape(), silentFor: z.optional(durationSchema) });
  const { silentFor = "2m", relaxSpread, dryRun, signal } = options;
  const declared = declareFleets(options.fleets);
  if (!runtime.settings.fence) refuseWithoutFence("heal", "");
  const scope = { fleets: [], readOnly: dryRun, signal };
  const silences = [...(await withSession(runtime, scope, noteSilences))];
  const isDue = ([, since]: [string, number]): boolean => runtime.clock.now() - since >= parseDuration(silentFor);
  const hosts = silences.filter(isDue).map(([host]) => host);
  const waiting = silences.flatMap(([host, since]) =>
    hosts.includes(host) ? [] : [{ host, silentSince: new Date(since).toISOString() }],
  );
  const request = { hosts, isHealing: true, declared, relaxSpread, plan: options.plan };
  return { ...(await withFleetsFound(runtime, scope, (session) => underLocks(session, request))), waiting };
}
