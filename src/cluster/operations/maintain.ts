import * as z from "zod/mini";
import { isDroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { callback, durationSchema, parse } from "../../base/schema.js";
import { printable } from "../../base/text.js";
import { parseDuration } from "../../base/units.js";
import { pollUntil, untilAborted } from "../../base/wait.js";
import type { HeldLock } from "../../identity/locks/locks.js";
import type { RecordSet } from "../../identity/records.js";
import type { DesiredFleet } from "../../model/desired.js";
import type { DrainWork } from "../../plan/hosts/drain.js";
import { planRevival, type VmName } from "../../plan/hosts/recover.js";
import { oneByOne, type WaveOutline } from "../../plan/hosts/waves.js";
import { assertWithinReview, readRehearsal } from "../../plan/review.js";
import type { World } from "../../plan/state/world.js";
import type { HostProgress } from "../books.js";
import type { ClusterEvents } from "../events.js";
import { observeWorld } from "../observe/world.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { checkOptions, reviewShape, word } from "./call-options.js";
import { assertAnswering, assertKnown } from "./cordon.js";
import { drainHosts, drainOptionsShape, readHosts, refusal } from "./drain.js";
import { declareFleets, joinResults, operate } from "./host-operation.js";
import type { MaintainHost, MaintainOptions, MaintainResult } from "./host-types.js";
import { preflight } from "./preflight.js";

// One for the whole cluster: two runs side by side would have two hosts out at once.
export const MAINTENANCE_LOCK = "drover/maintenance";
const HOST_INTERVAL_MS = 2000;

/** One call of `maintain`. The store holds how far each host has come, and is written before each step that needs it. */
class MaintenanceRun {
  private readonly result: MaintainResult & Required<Pick<MaintainResult, "waves">> = {
    vms: [],
    steps: [],
    blocked: [],
    warnings: [],
    keptDisks: [],
    done: [],
    skipped: [],
    waves: [],
  };
  private readonly progress: RecordSet<HostProgress>;
  private readonly signal: AbortSignal;
  /** What the store has of each host. */
  private noted = new Map<string, HostProgress>();

  constructor(
    private readonly runtime: Runtime,
    private readonly lock: Pick<HeldLock, "signal" | "assertHeld">,
    private readonly work: MaintainHost,
    private readonly options: MaintainOptions & { declared: readonly DesiredFleet[] },
  ) {
    this.progress = runtime.books.maintenance(options.runId);
    this.signal = lock.signal;
  }

  async through(hosts: readonly string[]): Promise<MaintainResult> {
    this.noted = await this.progress.list({ signal: this.signal });
    const inPhase = (phase: HostProgress["phase"] | undefined): string[] =>
      hosts.filter((host) => this.noted.get(host)?.phase === phase);
    const [fresh, begun] = [inPhase(undefined), [inPhase("worked"), inPhase("draining")]];
    this.result.skipped = inPhase("done");
    for (const [host, { phase }] of this.noted) {
      if (phase === "done" || hosts.includes(host)) continue;
      this.result.warnings.push(`${host} was left halfway by this run and is not in the list, so it stays as it is.`);
    }
    if (fresh.length > 0) assertKnown("maintain", fresh, await this.look());
    // Hosts that were left halfway are out of service, so they go first.
    for (const wave of begun.filter(({ length }) => length > 0)) await this.take({ hosts: wave, itinerary: new Map() });
    for (const wave of fresh.length > 0 ? await this.check(fresh) : []) await this.take(wave);
    return this.result;
  }

  /** The waves, once every one of them is seen to be possible. */
  private async check(hosts: readonly string[]): Promise<WaveOutline[]> {
    const { repairs, waves } = await preflight(this.runtime, hosts, { ...this.options, signal: this.signal }).catch(
      (cause: unknown) => this.fail((isDroverError(cause) && cause.host) || (hosts[0] ?? ""), cause),
    );
    if (repairs) this.absorb(repairs);
    const reviewed = readRehearsal(this.options.plan);
    if (reviewed)
      assertWithinReview({ steps: waves.flatMap(({ rehearsal }) => rehearsal.steps), rollouts: [] }, reviewed);
    const refused = waves.filter(({ rehearsal }) => rehearsal.blocked.length > 0);
    if (this.options.dryRun) for (const { rehearsal } of waves) this.absorb(rehearsal);
    else if (refused.length > 0) {
      const names = refused.flatMap((wave) => wave.hosts);
      const blocked = refused.flatMap(({ rehearsal }) => rehearsal.blocked);
      this.fail(names[0] ?? "", refusal(names, { vms: [], steps: [], blocked, warnings: [], keptDisks: [] }));
    }
    return waves;
  }

  private async take(wave: WaveOutline): Promise<void> {
    const { hosts } = wave;
    if (this.options.dryRun) return void this.result.waves.push({ hosts: [...hosts] });
    try {
      if (hosts.some((host) => this.noted.get(host)?.phase !== "worked")) await this.drain(wave);
    } catch (cause) {
      const isUntouched = !hosts.some((host) => this.noted.has(host));
      if (!isDroverError(cause, "blocked") || !isUntouched || hosts.length === 1) this.fail(hosts[0] ?? "", cause);
      // The cluster has filled up since the waves were planned.
      for (const single of oneByOne(wave)) await this.take(single);
      return;
    }
    this.result.waves.push({ hosts: [...hosts] });
    // One host's failure must not leave the others of its wave out of service.
    const ends = await Promise.allSettled(hosts.map((host) => this.serve(host)));
    this.result.done.push(...hosts.filter((_, index) => ends[index]?.status === "fulfilled"));
    const failures = ends.flatMap((end, index) =>
      end.status === "rejected" ? [{ host: hosts[index] ?? "", cause: end.reason }] : [],
    );
    const [first, ...others] = failures;
    for (const { host, cause } of others) this.result.warnings.push(`${host} failed too: ${messageOf(cause)}`);
    if (first) this.fail(first.host, first.cause);
  }

  private async note(host: string, phase: HostProgress["phase"], more: readonly VmName[] = []): Promise<void> {
    const all = [...(this.noted.get(host)?.staying ?? []), ...more].map(
      ({ fleet, uid }) => [uid, { fleet, uid }] as const,
    );
    const change = (): HostProgress => {
      this.lock.assertHeld();
      return { phase, staying: phase === "done" ? [] : [...new Map(all).values()] };
    };
    this.noted.set(host, await this.progress.update(host, change, { signal: this.signal }));
  }

  private async drain({ hosts, itinerary }: WaveOutline): Promise<void> {
    // The run that was cut off may have set them rebooting.
    for (const host of hosts.filter((it) => this.noted.has(it))) await this.waitFor(host, undefined);
    for (const host of hosts) this.announce(host, "draining");
    const note = async ({ staying }: DrainWork): Promise<void> => {
      for (const host of hosts)
        await this.note(
          host,
          "draining",
          staying.filter(({ guest }) => guest.host === host),
        );
    };
    const options = { ...this.options, signal: this.signal };
    this.absorb(await drainHosts(this.runtime, hosts, options, { id: this.options.runId, itinerary, note }));
  }

  /** Has the user's work done on a drained host, and puts the host back in service. */
  private async serve(host: string): Promise<void> {
    const { runtime, signal } = this;
    const { phase, staying = [] } = this.noted.get(host) ?? {};
    if (phase !== "worked") {
      this.announce(host, "working");
      this.lock.assertHeld();
      await untilAborted(Promise.resolve(this.work(host, { signal })), signal);
      await this.note(host, "worked");
    }
    await this.waitFor(host, this.options.ready);
    if (staying.length > 0) {
      this.announce(host, "starting");
      this.absorb(
        await operate(runtime, {
          declared: this.options.declared,
          signal,
          fleets: staying.map(({ fleet }) => fleet),
          fleetsIn: () => [],
          plan: (roster) => planRevival(roster, staying),
          describe: () => ({}),
        }),
      );
    }
    this.lock.assertHeld();
    await runtime.books.cordons.update(host, (cordon) => (cordon?.by === undefined ? cordon : undefined), { signal });
    await this.note(host, "done");
    this.announce(host, "done");
  }

  private look(signal = this.signal): Promise<World> {
    return withSession(this.runtime, { fleets: [], readOnly: true, signal }, observeWorld);
  }

  private async waitFor(host: string, ready: MaintainOptions["ready"]): Promise<void> {
    this.announce(host, "waiting");
    let seen = "no answer yet";
    const timeoutMs = parseDuration(this.options.hostTimeout ?? "15m");
    const what = (): string => `${host} to be back (${seen})`;
    const deadline = { clock: this.runtime.clock, signal: this.signal, timeoutMs, intervalMs: HOST_INTERVAL_MS, what };
    await pollUntil(deadline, async (signal) => {
      try {
        assertAnswering("maintain", [host], await this.look(signal));
        seen = "it answers, but ready has not passed";
        return !ready || (await ready(host, { signal })) === true ? true : undefined;
      } catch (error) {
        throwIfAborted(signal);
        // A host that is booting fails in many ways, such as refusing logins.
        seen = messageOf(error);
        return undefined;
      }
    });
  }

  private announce(host: string, phase: ClusterEvents["maintenance"]["phase"]): void {
    this.runtime.events.emit("maintenance", { runId: this.options.runId, host, phase });
  }

  private absorb(part: Result): void {
    const { vms, steps, blocked, warnings } = joinResults(this.result, part);
    Object.assign(this.result, { vms, steps, blocked, warnings });
  }

  private fail(host: string, cause: unknown): never {
    if (cause instanceof ApplyError) this.absorb(cause.result);
    const known = isDroverError(cause) ? cause : undefined;
    const message =
      printable(`Maintenance stopped at ${host}. Run it again with the runId "${this.options.runId}" to go on. `) +
      messageOf(cause);
    throw new ApplyError(known?.code ?? "apply-failed", message, this.result, {
      cause,
      host,
      vm: known?.vm,
      step: known?.step,
    });
  }
}

export async function maintain(
  runtime: Runtime,
  hosts: readonly string[],
  work: MaintainHost,
  options: MaintainOptions,
): Promise<MaintainResult> {
  const atOnce = z.union([z.int().check(z.positive()), z.literal("auto")], {
    error: 'Expected a count from 1, or "auto".',
  });
  const shape = {
    runId: word,
    atOnce: z.optional(atOnce),
    ...reviewShape,
    ready: z.optional(callback()),
    hostTimeout: z.optional(durationSchema),
  };
  checkOptions("maintain", options ?? {}, { ...drainOptionsShape(), ...shape });
  parse(callback(), work, "The work for each host");
  const list = readHosts(hosts);
  const declared = declareFleets(options.fleets);
  const timeout = runtime.settings.lockTimeout;
  const run = (lock: Pick<HeldLock, "signal" | "assertHeld">): Promise<MaintainResult> =>
    new MaintenanceRun(runtime, lock, work, { ...options, declared }).through(list);
  return runtime.track(options.signal, (signal) =>
    options.dryRun
      ? run({ signal, assertHeld() {} })
      : runtime.registry.withLock(MAINTENANCE_LOCK, run, { signal, timeout }),
  );
}
