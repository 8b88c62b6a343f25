import { createHash } from "node:crypto";
import type { CallOptions } from "../../base/call.js";
import { DroverError } from "../../base/errors.js";
import { plural, printable } from "../../base/text.js";
import { keyedMutex } from "../keyed-mutex.js";
import type { Allocator } from "./allocator.js";
import { isAvoided } from "./avoid.js";
import type { Space } from "./definitions.js";
import type { Ledger } from "./ledger.js";
import { MAC } from "./notation.js";
import { countOf, findFrom, includes } from "./spans.js";
import type { AllocateOptions } from "./types.js";

/** One listing of the pool, and what this registry has tried since. It only guides the search: the ledger decides. */
interface Survey {
  /** Counts listings, from 1. */
  serial: number;
  taken: Set<bigint>;
  valueByKey: Map<string, string>;
  tried: Set<bigint>;
  /** Where the next search starts. */
  cursor: bigint;
}

const LONGEST_LEAP = 128n;

const hashOf = (text: string): bigint => createHash("sha256").update(text).digest().readBigUInt64BE();

/** Hands out the values of a range, a subnet or a MAC prefix, at a cost that does not grow with the pool. */
export class OwnAllocator implements Allocator {
  private readonly inTurn = keyedMutex();
  private survey: Survey = { serial: 0, taken: new Set(), valueByKey: new Map(), tried: new Set(), cursor: 0n };
  private surveysBegun = 0;
  /** A value that was free when we looked went to another runner before we could claim it. */
  private isContended = false;

  constructor(
    private readonly ledger: Ledger,
    private readonly space: Space,
  ) {}

  allocate(key: string, options: AllocateOptions): Promise<string> {
    const { notation, spans } = this.space;
    const accepts = (value: string): boolean =>
      includes(spans, notation.parse(value)) && !isAvoided(value, options.avoid);
    let tries = 0;
    const propose = (refused?: unknown): Promise<string> => {
      if (tries++ > 0 && !refused) this.isContended = true;
      // Runners that all go for the lowest value lose most of their races, so they move apart.
      if (tries > 1 && this.isContended) this.survey.cursor += hashOf(`${tries} ${key}`) % LONGEST_LEAP;
      return this.pick(key, options);
    };
    return this.ledger.assign(key, { propose, accepts }, options);
  }

  async reserve(key: string, value: string, options: CallOptions): Promise<void> {
    await this.ledger.reserve(key, value, options);
    const position = this.space.notation.parse(value);
    if (position !== undefined) this.survey.taken.add(position);
  }

  async release(key: string, options: CallOptions): Promise<void> {
    const value = this.space.notation.parse((await this.ledger.free(key, options)) ?? "");
    if (value === undefined) return;
    this.survey.taken.delete(value);
    this.survey.tried.delete(value);
    if (value < this.survey.cursor) this.survey.cursor = value;
  }

  private async pick(key: string, { avoid, signal }: AllocateOptions): Promise<string> {
    const { notation, spans } = this.space;
    const isFree = (value: bigint): boolean =>
      !this.survey.taken.has(value) && !(avoid && isAvoided(notation.format(value), avoid));
    const next = (): bigint | undefined => {
      const { tried, cursor } = this.survey;
      const start = notation === MAC ? this.homeOf(key) : cursor;
      const isUntried = (value: bigint): boolean => !tried.has(value) && isFree(value);
      const value = findFrom(spans, start, isUntried) ?? findFrom(spans, 0n, isUntried);
      if (value === undefined) return undefined;
      tried.add(value);
      this.survey.cursor = value + 1n;
      return value;
    };
    // MACs are scattered, so the first try nearly always wins and a listing would be wasted.
    if (this.survey.serial === 0 && notation !== MAC) await this.surveyAfter(0, signal);
    for (let isFresh = false; ; isFresh = true) {
      // Another runner may just have served this key, or the key's own record may have been lost.
      const own = this.survey.valueByKey.get(key);
      if (own !== undefined && (await this.ledger.claimOn(own, { signal }))?.key === key) return own;
      // A value that another call is trying may yet be left over, so the pool is not full until it is taken.
      const value = next() ?? (isFresh ? findFrom(spans, 0n, isFree) : undefined);
      if (value !== undefined) return notation.format(value);
      if (isFresh) throw this.exhausted(key);
      await this.surveyAfter(this.surveysBegun, signal);
    }
  }

  private homeOf(key: string): bigint {
    const { spans } = this.space;
    return (spans[0]?.[0] ?? 0n) + (hashOf(key) % countOf(spans));
  }

  /** Calls that wait together share one listing. */
  private surveyAfter(serial: number, signal: AbortSignal | undefined): Promise<void> {
    return this.inTurn("survey", signal, async () => {
      if (this.survey.serial > serial) return;
      const begun = ++this.surveysBegun;
      const holders = await this.ledger.holders({ signal });
      const taken = new Set([...holders.keys()].flatMap((value) => this.space.notation.parse(value) ?? []));
      const valueByKey = new Map([...holders].map(([value, key]) => [key, value]));
      this.survey = { serial: begun, taken, valueByKey, tried: new Set(), cursor: 0n };
    });
  }

  private exhausted(key: string): DroverError {
    const size = plural(Number(countOf(this.space.spans)), "value");
    const message = `The pool "${this.ledger.pool}" has nothing left for "${key}": it has ${size}, and none is free.`;
    return new DroverError(
      "pool-exhausted",
      printable(`${message} Widen the pool, or release what is no longer used.`),
    );
  }
}
