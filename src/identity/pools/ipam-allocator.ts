import type { CallOptions, HookContext } from "../../base/call.js";
import type { Clock } from "../../base/clock.js";
import { DroverError, isDroverError, messageOf } from "../../base/errors.js";
import { printable } from "../../base/text.js";
import { parseDuration } from "../../base/units.js";
import { withDeadline } from "../../base/wait.js";
import type { HeldLock, Locks } from "../locks/locks.js";
import { type SharedTurns, sharedTurns } from "../locks/shared-turns.js";
import type { Allocator } from "./allocator.js";
import { isAvoided } from "./avoid.js";
import type { Space } from "./definitions.js";
import type { Ledger } from "./ledger.js";
import { canonical } from "./notation.js";
import { includes } from "./spans.js";
import type { AllocateOptions, IpamPool } from "./types.js";

export interface IpamSettings {
  ipam: IpamPool;
  space: Space | undefined;
  locks: Locks;
  clock: Clock;
}

const MOST_TAKES = 8;

/** Draws on an outside IPAM, one call at a time across all runners, and believes it only as far as the ledger agrees. */
export class IpamAllocator implements Allocator {
  private readonly locked: SharedTurns;

  constructor(
    private readonly ledger: Ledger,
    private readonly settings: IpamSettings,
  ) {
    this.locked = sharedTurns(settings.locks, ledger.pool, settings.clock);
  }

  async allocate(key: string, { avoid, signal }: AllocateOptions): Promise<string> {
    const known = await this.ledger.holding(key, { signal });
    if (known && !known.releasing) return known.value;
    return this.locked(signal, async (lock) => {
      const holding = await this.ledger.holding(key, lock);
      if (holding && !holding.releasing) return holding.value;
      if (holding) await this.giveBack(key, holding.value, lock);
      const accepts = (value: string): boolean => !isAvoided(value, avoid) && !this.isOfTheNetwork(value);
      let takes = 0;
      let offer = await this.lookup(key, lock);
      const propose = async (refused?: { value: string; by: string }): Promise<string> => {
        if (refused && (await this.clearIfReleased(refused, lock))) return refused.value;
        // What is refused stays taken in the IPAM: someone is using it, and releasing it would free theirs.
        let isUsable = !refused && offer !== undefined && accepts(offer);
        while (offer === undefined || !isUsable) {
          if (takes++ === MOST_TAKES) throw this.onlyUsedValues(key, offer);
          offer = await this.take(key, lock);
          isUsable = accepts(offer);
        }
        return offer;
      };
      return this.ledger.assign(key, { propose, accepts }, lock);
    });
  }

  async reserve(key: string, value: string, options: CallOptions): Promise<void> {
    await this.ledger.reserve(key, value, options);
    if ((await this.ledger.claimOn(value, options))?.releasing) {
      await this.ledger.markReleasing(key, value, false, options);
    }
  }

  release(key: string, { signal }: CallOptions): Promise<void> {
    return this.locked(signal, async (lock) => {
      const holding = await this.ledger.holding(key, lock);
      if (holding) return this.giveBack(key, holding.value, lock);
      // A crash just after `take` leaves a value that only the IPAM knows of.
      const stray = await this.lookup(key, lock);
      if (stray !== undefined && !(await this.ledger.claimOn(stray, lock))?.key) await this.tellFreed(key, stray, lock);
      await this.ledger.free(key, lock);
    });
  }

  private async giveBack(key: string, value: string, lock: HeldLock): Promise<void> {
    await this.ledger.markReleasing(key, value, true, lock);
    await this.tellFreed(key, value, lock);
    await this.ledger.free(key, lock);
  }

  /** The IPAM offers a value whose release was cut short, so that release did reach it. */
  private async clearIfReleased({ value, by }: { value: string; by: string }, lock: HeldLock): Promise<boolean> {
    if (!(await this.ledger.claimOn(value, lock))?.releasing) return false;
    return (await this.ledger.free(by, lock)) === value;
  }

  private async tellFreed(key: string, value: string, lock: HeldLock): Promise<void> {
    await this.call("release", key, lock, (context) => this.settings.ipam.release(value, key, context));
  }

  private async take(key: string, lock: HeldLock): Promise<string> {
    let answer: unknown;
    try {
      answer = await this.call("take", key, lock, (context) => this.settings.ipam.take(key, context));
    } catch (error) {
      const taken = await this.lookup(key, lock).catch(() => undefined);
      if (taken === undefined) throw error;
      return taken;
    }
    return this.readAnswer("take", answer);
  }

  private async lookup(key: string, lock: HeldLock): Promise<string | undefined> {
    const { ipam } = this.settings;
    if (!ipam.lookup) return undefined;
    const answer = await this.call("lookup", key, lock, (context) => ipam.lookup?.(key, context));
    return answer === undefined || answer === null ? undefined : this.readAnswer("lookup", answer);
  }

  private async call(
    hook: string,
    key: string,
    lock: HeldLock,
    ask: (context: HookContext) => unknown,
  ): Promise<unknown> {
    const { clock, ipam } = this.settings;
    const what = printable(`${hook}("${key}") of the pool "${this.ledger.pool}"`);
    const deadline = { clock, signal: lock.signal, timeoutMs: parseDuration(ipam.timeout ?? "1m"), what };
    lock.assertHeld();
    try {
      return await withDeadline(deadline, async (signal) => ask({ signal }));
    } catch (cause) {
      if (isDroverError(cause)) throw cause;
      const message = `The call ${what} failed: ${printable(messageOf(cause))}. Check the IPAM and run this again.`;
      throw new DroverError("platform", message, { cause, outcomeUnknown: hook !== "lookup" });
    }
  }

  private isOfTheNetwork(value: string): boolean {
    const { gateway, dns = [] } = this.settings.ipam;
    return [gateway, ...dns].some((address) => address !== undefined && canonical(address) === value);
  }

  private readAnswer(hook: string, answer: unknown): string {
    const { space, ipam } = this.settings;
    const value = typeof answer === "string" || Number.isSafeInteger(answer) ? canonical(String(answer).trim()) : "";
    const isInSubnet = !space || includes(space.spans, space.notation.parse(value)) || this.isOfTheNetwork(value);
    if (value && isInSubnet) return value;
    const fault = value
      ? `gave ${value}, which is not an address for a VM in ${ipam.cidr}. Reserve it in the IPAM, or correct cidr.`
      : "gave no value. It must return text or a whole number, or throw.";
    throw new DroverError("protocol", printable(`${hook} of the pool "${this.ledger.pool}" ${fault}`));
  }

  private onlyUsedValues(key: string, last: string | undefined): DroverError {
    const fault = `The pool "${this.ledger.pool}" offered "${key}" ${MOST_TAKES} values that are in use, lastly ${last}.`;
    return new DroverError("conflict", printable(`${fault} Record the values in use in the IPAM.`));
  }
}
