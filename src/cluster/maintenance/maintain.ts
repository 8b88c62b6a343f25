import * as z from "zod/mini";
import { type DroverError, isDroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { callback, durationSchema, parse } from "../../base/schema.js";
import { printable } from "../../base/text.js";
import { parseDuration } from "../../base/units.js";
import { pollUntil, untilAborted } from "../../base/wait.js";
import type { HeldLock } from "../../identity/locks/locks.js";
import type { RecordSet } from "../../identity/records.js";
import type { DesiredFleet } from "../../model/desired.js";
import { planRevival } from "../../plan/maintenance/recover.js";
import type { World } from "../../plan/world.js";
import type { HostProgress } from "../books.js";
import type { ClusterEvents } from "../events.js";
import { observeWorld } from "../observe/world.js";
import { checkOptions, word } from "../operations/call-options.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { assertAnswering, assertKnown } from "./cordon.js";
import { drainHosts, drainOptionsShape, readHosts } from "./drain.js";
import { declareFleets, joinResults, operate } from "./operation.js";
import type { MaintainHost, MaintainOptions, MaintainResult } from "./types.js";

// One for the whole cluster: two runs side by side would have two hosts out at once.
const MAINTENANCE_LOCK = "drover/maintenance";
const HOST_INTERVAL_MS = 2000;

/** One call of `maintain`. The store holds how far each host has come, and is written before each step that needs it. */
class MaintenanceRun {
  private readonly result: MaintainResult = {
    vms: [],
    steps: [],
    blocked: [],
    warnings: [],
    keptDisks: [],
    done: [],
    skipped: [],
  };
  private readonly progress: RecordSet<HostProgress>;
  private readonly signal: AbortSignal;

  constructor(
    private readonly runtime: Runtime,
    private readonly lock: HeldLock,
    private readonly work: MaintainHost,
    private readonly options: MaintainOptions & { declared: readonly DesiredFleet[] },
  ) {
    this.progress = runtime.books.maintenance(options.runId);
    this.signal = lock.signal;
  }

  async through(hosts: readonly string[]): Promise<MaintainResult> {
    const earlier = await this.progress.list({ signal: this.signal });
    this.result.skipped = hosts.filter((host) => earlier.get(host)?.phase === "done");
    const begun = [...earlier].filter(([, { phase }]) => phase !== "done").map(([host]) => host);
    // A host that was left halfway is out of service, so it goes first.
    const left = [...hosts.filter((host) => begun.includes(host)), ...hosts.filter((host) => !earlier.has(host))];
    for (const host of begun.filter((it) => !hosts.includes(it))) {
      this.result.warnings.push(`${host} was left halfway by this run and is not in the list, so it stays as it is.`);
    }
    if (left.length > 0)
      assertKnown(
        "maintain",
        left.filter((host) => !earlier.has(host)),
        await this.look(),
      );
    for (const host of left) {
      await this.take(host, earlier.get(host)).catch((cause: unknown) => {
        throw this.failure(host, cause);
      });
      this.result.done.push(host);
    }
    return this.result;
  }

  private async take(host: string, earlier: HostProgress | undefined): Promise<void> {
    const { runtime, signal } = this;
    const { runId, declared } = this.options;
    let staying = earlier?.staying ?? [];
    const note = async (phase: HostProgress["phase"]): Promise<void> => {
      const change = (): HostProgress => {
        this.lock.assertHeld();
        return { phase, staying: phase === "done" ? [] : staying };
      };
      await this.progress.update(host, change, { signal });
    };

    if (earlier?.phase !== "worked") {
      // The run that was cut off may have set it rebooting.
      if (earlier) await this.waitFor(host, undefined);
      this.announce(host, "draining");
      const drained = await drainHosts(
        runtime,
        [host],
        { ...this.options, signal },
        {
          id: runId,
          note(work) {
            const all = [...staying, ...work.staying].map(({ fleet, uid }) => [uid, { fleet, uid }] as const);
            staying = [...new Map(all).values()];
            return note("draining");
          },
        },
      );
      this.absorb(drained);
      this.announce(host, "working");
      this.lock.assertHeld();
      await untilAborted(Promise.resolve(this.work(host, { signal })), signal);
      await note("worked");
    }
    await this.waitFor(host, this.options.ready);
    if (staying.length > 0) {
      this.announce(host, "starting");
      const fleets = staying.map(({ fleet }) => fleet);
      this.absorb(
        await operate(runtime, {
          declared,
          signal,
          fleets,
          fleetsIn: () => [],
          plan: (roster) => planRevival(roster, staying),
          describe: () => ({}),
        }),
      );
    }
    this.lock.assertHeld();
    await runtime.books.cordons.update(host, (cordon) => (cordon?.by === undefined ? cordon : undefined), { signal });
    await note("done");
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

  private failure(host: string, cause: unknown): DroverError {
    if (cause instanceof ApplyError) this.absorb(cause.result);
    const known = isDroverError(cause) ? cause : undefined;
    const message =
      printable(`Maintenance stopped at ${host}. Run it again with the runId "${this.options.runId}" to go on. `) +
      messageOf(cause);
    return new ApplyError(known?.code ?? "apply-failed", message, this.result, {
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
  const shape = { runId: word, ready: z.optional(callback()), hostTimeout: z.optional(durationSchema) };
  checkOptions("maintain", options ?? {}, { ...drainOptionsShape(), ...shape });
  parse(callback(), work, "The work for each host");
  const list = readHosts(hosts);
  const declared = declareFleets(options.fleets);
  const timeout = runtime.settings.lockTimeout;
  return runtime.track(options.signal, (signal) =>
    runtime.registry.withLock(
      MAINTENANCE_LOCK,
      (lock) => new MaintenanceRun(runtime, lock, work, { ...options, declared }).through(list),
      { signal, timeout },
    ),
  );
}
