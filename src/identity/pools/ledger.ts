import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { DroverError } from "../../base/errors.js";
import { printable } from "../../base/text.js";
import { MOST_RACES, type RecordSet, recordSet, tooManyRaces, type Versioned } from "../records.js";
import type { Store } from "../store.js";

/** Who has a value. This is the truth; a claim is emptied, never deleted, so that its version cannot recur. */
export interface Claim {
  key: string | null;
  /** An outside IPAM is being asked to take the value back. */
  releasing?: boolean | undefined;
}

/** The value that a key has, or is about to claim. */
interface Intent {
  value: string;
  /** The only version of the claim that may be replaced for this intent; null if there was no claim. */
  over: string | null;
}

/** Where a key stands: it has `value`, may yet get it, or can never get it under this intent. */
interface Standing {
  state: "held" | "pending" | "void";
  value: string;
  intentVersion: string;
  claim: Versioned<Claim> | undefined;
}

export interface Search {
  /** The next value to try. It is told when its last one is another key's, and throws when it has no more. */
  propose(refused?: { value: string; by: string }): Promise<string>;
  /** Whether a claim that an earlier call left unfinished may still be made. */
  accepts(value: string): boolean;
}

export interface Holding {
  value: string;
  releasing: boolean;
}

/**
 * Who has what in one pool, without a lock. A key first records its intent, and then claims the value. Because the
 * intent names one version of the claim, every runner agrees on whether it succeeded, and any runner can finish it.
 * So a crash at any point leaks no value, and two runners that serve one key get one answer.
 */
export class Ledger {
  private readonly intents: RecordSet<Intent>;
  private readonly claims: RecordSet<Claim>;

  constructor(
    store: Store,
    readonly pool: string,
  ) {
    const prefix = `pools/${pool.replace(/[%/]/g, encodeURIComponent)}/`;
    const text = z.nullable(z.string());
    this.intents = recordSet(store, `${prefix}keys/`, z.object({ value: z.string(), over: text }));
    this.claims = recordSet(store, `${prefix}values/`, z.object({ key: text, releasing: z.optional(z.boolean()) }), {
      isLarge: true,
    });
  }

  async holding(key: string, options: CallOptions): Promise<Holding | undefined> {
    const standing = await this.standing(key, options);
    if (standing?.state !== "held") return undefined;
    return { value: standing.value, releasing: standing.claim?.value.releasing === true };
  }

  claimOn(value: string, options: CallOptions): Promise<Claim | undefined> {
    return this.claims.get(value, options);
  }

  /** The key that has each value. */
  async holders(options: CallOptions): Promise<Map<string, string>> {
    const holders = new Map<string, string>();
    for (const [value, { key }] of await this.claims.list(options)) if (key !== null) holders.set(value, key);
    return holders;
  }

  /** The value that `key` has. If it has none, what `search` proposes is tried until a value is won. */
  async assign(key: string, search: Search, call: CallOptions): Promise<string> {
    for (let race = 0; race < MOST_RACES; race++) {
      const standing = await this.standing(key, call);
      if (standing?.state === "held") return standing.value;
      if (standing?.state === "pending") {
        const isWanted = search.accepts(standing.value);
        const claim = { key: isWanted ? key : null };
        if ((await this.claims.swap(standing.value, standing.claim?.version, claim, call)) && isWanted) {
          return standing.value;
        }
        continue;
      }
      const intent = await this.findUnclaimed(key, search, call);
      if (!(await this.intents.swap(key, standing?.intentVersion, intent, call))) continue;
      if (await this.claims.swap(intent.value, intent.over ?? undefined, { key }, call)) return intent.value;
    }
    throw tooManyRaces(`The pool "${this.pool}"`);
  }

  /** Gives `key` exactly `value`, or rejects with `conflict`. */
  async reserve(key: string, value: string, options: CallOptions): Promise<void> {
    const conflict = (why: string): DroverError =>
      new DroverError("conflict", printable(`Cannot reserve ${value} in the pool "${this.pool}" for "${key}": ${why}`));
    const propose = async (refused?: { by: string }): Promise<string> => {
      if (refused) throw conflict(`"${refused.by}" has it. Choose another value, or release that one first.`);
      return value;
    };
    const held = await this.assign(key, { propose, accepts: (other) => other === value }, options);
    if (held !== value) throw conflict(`that key has ${held}. Release it first.`);
  }

  /** Resolves with the value that was freed. */
  async free(key: string, options: CallOptions): Promise<string | undefined> {
    for (let race = 0; race < MOST_RACES; race++) {
      const standing = await this.standing(key, options);
      if (!standing) return undefined;
      const { state, value, claim, intentVersion } = standing;
      if (state !== "void" && !(await this.claims.swap(value, claim?.version, { key: null }, options))) continue;
      // If this loses, the key was given a value again after it was freed.
      await this.intents.swap(key, intentVersion, undefined, options);
      return state === "held" ? value : undefined;
    }
    throw tooManyRaces(`The pool "${this.pool}"`);
  }

  async markReleasing(key: string, value: string, releasing: boolean, options: CallOptions): Promise<void> {
    const mark = (claim?: Claim): Claim | undefined => (claim?.key === key ? { key, releasing } : claim);
    await this.claims.update(value, mark, options);
  }

  private async findUnclaimed(key: string, { propose }: Search, options: CallOptions): Promise<Intent> {
    for (let value = await propose(); ; ) {
      const claim = await this.claims.read(value, options);
      const holder = claim?.value.key ?? key;
      if (holder === key) return { value, over: claim?.version ?? null };
      value = await propose({ value, by: holder });
    }
  }

  private async standing(key: string, options: CallOptions): Promise<Standing | undefined> {
    const intent = await this.intents.read(key, options);
    if (!intent) return undefined;
    const { value, over } = intent.value;
    const claim = await this.claims.read(value, options);
    const isOpen = (claim?.version ?? null) === over && !claim?.value.key;
    const state = claim?.value.key === key ? "held" : isOpen ? "pending" : "void";
    return { state, value, intentVersion: intent.version, claim };
  }
}
