import { systemClock } from "../base/clock.js";
import { DroverError, isDroverError, messageOf, throwIfAborted } from "../base/errors.js";
import { type Paced, pause } from "../base/pause.js";
import { retry } from "../base/retry.js";
import { abortable, withLazyDeadline, withLazySignal } from "../base/signals.js";
import { printable } from "../base/text.js";
import type { Driver, DriverContext } from "../drivers/driver.js";
import type { Found, Sighting, VmRef } from "../drivers/observed.js";
import type { HeldLock } from "../identity/locks/locks.js";
import type { Member } from "../plan/task.js";
import { batchLookups } from "./observe/batch.js";
import type { Runtime } from "./runtime.js";

interface CallLimits {
  what: string;
  timeoutMs: number;
  /** It must also fire with the session's own. */
  signal?: AbortSignal;
}

type DriverCall<T> = (driver: Driver, context: DriverContext) => Promise<T>;

/** A write that outlasted `timeouts.write`. The platform may have carried it out, or still be doing so. */
export class WriteTimeout extends DroverError {
  constructor({ message }: DroverError) {
    super("timeout", message, { outcomeUnknown: true });
  }
}

const YIELDS_BETWEEN_PAUSES = 200;

export const fleetLock = (fleet: string): string => `drover/fleet/${fleet}`;

/** One operation's way to the drivers: with its locks, deadlines and retries. */
export class Session {
  /** What drivers have warned of, for the result. */
  readonly warnings = new Set<string>();
  private readonly memo = new Map<string, Promise<unknown>>();
  private readonly lookups = new Map<string, (refs: readonly VmRef[]) => Promise<Sighting>>();
  /** For each member that has had a permit, whether it holds one now. */
  private readonly permitted = new WeakMap<Member, boolean>();

  constructor(
    readonly runtime: Runtime,
    readonly signal: AbortSignal,
    /** The fleets that the operation concerns, which are locked unless it only reads. */
    readonly fleets: readonly string[],
    private readonly locks: readonly HeldLock[] | undefined,
    readonly needsAddresses?: SessionScope["needsAddresses"],
  ) {}

  get isReadOnly(): boolean {
    return this.locks === undefined;
  }

  /** Throws unless this runner may still write. It is called before every write, to a platform or to the store. */
  readonly assertActive = (): void => {
    if (!this.locks)
      throw new DroverError("unsupported", "A driver tried to write while planning. Report this as a bug.");
    for (const lock of this.locks) lock.assertHeld();
    throwIfAborted(this.signal);
  };

  /** Lets timers, signals and leases have their turn, if they have waited long. */
  async pause(): Promise<void> {
    // On a virtual clock, a run must repeat exactly.
    if (this.runtime.clock === systemClock) await pause();
    throwIfAborted(this.signal);
  }

  async compute<T>(work: Paced<T>): Promise<T> {
    for (let count = 0; ; count++) {
      if (count % YIELDS_BETWEEN_PAUSES === 0) await this.pause();
      const step = work.next();
      if (step.done) return step.value;
    }
  }

  /** A read, repeated if it fails for a passing reason. */
  read<T>(driver: string, what: string, call: DriverCall<T>): Promise<T> {
    const { clock, settings } = this.runtime;
    return retry({ clock, signal: this.signal, attempts: 3 }, () =>
      this.call(driver, { what, timeoutMs: settings.readMs }, call),
    );
  }

  /** A call that changes no VM, and is never repeated. */
  attempt<T>(driver: string, limits: CallLimits, call: DriverCall<T>): Promise<T> {
    return this.call(driver, limits, call);
  }

  /** Runs `work` as one of the VMs that the member's driver may write to at once. Nested calls share the permit. */
  withPermit<T>(member: Member, work: () => Promise<T>): Promise<T> {
    if (this.permitted.get(member)) return work();
    return this.runtime.permitsOf(member.driver).during(this.signal, this.permitted.has(member), () => {
      this.permitted.set(member, true);
      return work().finally(() => this.permitted.set(member, false));
    });
  }

  /** One attempt at a write. `persist` repeats it after a fresh look. */
  write<T>(member: Member, what: string, call: DriverCall<T>): Promise<T> {
    return this.withPermit(member, async () => {
      const regained = this.runtime.locks.regained();
      if (regained) await abortable(regained, this.signal);
      this.assertActive();
      return this.call(
        member.driver,
        { what: `${what} of ${member.key}`, timeoutMs: this.runtime.settings.writeMs },
        call,
        member,
      );
    });
  }

  /** A look that begins after this call, shared with others that ask at about the same time. */
  lookup(driver: string, refs: readonly VmRef[]): Promise<Sighting> {
    const lookup =
      this.lookups.get(driver) ??
      batchLookups((all) => this.read(driver, "a look at its VMs", (it, context) => it.lookup(all, context)));
    this.lookups.set(driver, lookup);
    return lookup(refs);
  }

  private async call<T>(
    name: string,
    { what, timeoutMs, signal: outer = this.signal }: CallLimits,
    call: DriverCall<T>,
    member?: Member,
  ): Promise<T> {
    const { clock, events } = this.runtime;
    // On a virtual clock, a run must repeat exactly.
    if (clock === systemClock) await pause();
    let own: (() => AbortSignal) | undefined;
    try {
      return await withLazyDeadline(
        { clock, signal: outer, timeoutMs, what: `${name} to finish ${what}` },
        (signalOf) => {
          own = signalOf;
          const context = withLazySignal<Omit<DriverContext, "signal">>(signalOf, {
            clock,
            beforeWrite: () => {
              this.assertActive();
              throwIfAborted(signalOf());
            },
            progress: (activity, done, total) => {
              if (member) events.emit("progress", { activity, fleet: member.fleet, key: member.key, done, total });
            },
            warn: (message) => void this.warnings.add(printable(member ? `${member.key}: ${message}` : message)),
            once: (key, read) => this.once(`${name}\0${key}`, read),
          });
          return call(this.runtime.driver(name), context);
        },
      );
    } catch (cause) {
      const isOverdue = cause === own?.().reason && !this.signal.aborted;
      if (isDroverError(cause)) throw member && isOverdue ? new WriteTimeout(cause) : cause;
      throw new DroverError("platform", `The driver "${name}" failed in ${what}: ${messageOf(cause)}`, { cause });
    }
  }

  /** Shares one piece of work among all who ask for it in this operation. A failure is not remembered. */
  once<T>(key: string, read: () => Promise<T>): Promise<T> {
    const known = this.memo.get(key);
    if (known) return known as Promise<T>;
    const reading = read();
    this.memo.set(key, reading);
    reading.catch(() => this.memo.delete(key));
    return reading;
  }
}

export interface SessionScope {
  fleets: readonly string[];
  /** Takes no lock, and refuses every write. */
  readOnly?: boolean | undefined;
  /** Whose addresses the operation uses. By default, everyone's. */
  needsAddresses?: ((guest: Found) => boolean) | undefined;
  signal?: AbortSignal | undefined;
}

/** Runs an operation under its fleets' locks, taken in sorted order so that two runners cannot wait for each other. */
export function withSession<T>(
  runtime: Runtime,
  scope: SessionScope,
  work: (session: Session) => Promise<T>,
): Promise<T> {
  const fleets = [...new Set(scope.fleets)].sort();
  const lockFrom = async (held: HeldLock[], signal: AbortSignal): Promise<T> => {
    const next = fleets[held.length];
    if (next === undefined) return work(new Session(runtime, signal, fleets, held, scope.needsAddresses));
    const options = { signal, timeout: runtime.settings.lockTimeout };
    return runtime.registry.withLock(fleetLock(next), (lock) => lockFrom([...held, lock], lock.signal), options);
  };
  return runtime.track(scope.signal, async (signal) => {
    throwIfAborted(signal);
    return scope.readOnly
      ? work(new Session(runtime, signal, fleets, undefined, scope.needsAddresses))
      : lockFrom([], signal);
  });
}
