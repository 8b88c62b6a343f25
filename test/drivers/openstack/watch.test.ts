import { expect, it } from "vitest";
import { Watch } from "../../../src/drivers/openstack/read/watch.js";
import { hastyContext } from "./stand-in.js";

it("answers any number of waiters with one read a tick, and slows down to its longest pause", async () => {
  const context = hastyContext();
  const reads: number[][] = [];
  const watch = new Watch<number, number>(async (keys) => reads.push(keys), 1000);
  await Promise.all([1, 2, 3].map((key) => watch.until([key], context, (tick) => (tick >= 40 ? tick : undefined))));
  expect(reads).toEqual(Array.from({ length: 40 }, () => [1, 2, 3]));
  expect([context.pauses[0], context.pauses.at(-1)]).toEqual([200, 1000]);
});

it("takes a waiter who comes during a read into the same tick as the others", async () => {
  const context = hastyContext();
  const reads: string[] = [];
  const wait = (key: string) => watch.until([key], context, (tick) => (tick >= 4 ? tick : undefined));
  let late: Promise<number> | undefined;
  const watch: Watch<string, number> = new Watch(async (keys) => {
    late ??= wait("b");
    await context.clock.sleep(5000);
    return reads.push(keys.sort().join(""));
  }, 1000);
  await wait("a");
  await late;
  expect(reads).toEqual(["a", "ab", "ab", "ab"]);
});

it("never answers with a read that began before the question", async () => {
  const context = hastyContext();
  let state = "old";
  let second: Promise<string> | undefined;
  const watch: Watch<never, string> = new Watch(async () => {
    const seen = state;
    state = "new";
    second ??= watch.look([], context);
    return seen;
  }, 1000);
  expect([await watch.look([], context), await second]).toEqual(["old", "new"]);
});

it("gives up a read only when the last who waits for it has left", async () => {
  const signals: AbortSignal[] = [];
  const watch = new Watch<never, never>((_, { signal }) => new Promise(() => signals.push(signal)), 1000);
  const waiters = [new AbortController(), new AbortController()];
  const looks = waiters.map(({ signal }) => watch.look([], { ...hastyContext(), signal }));
  await expect.poll(() => signals.length).toBe(1);
  for (const [index, waiter] of waiters.entries()) {
    expect(signals[0]?.aborted).toBe(false);
    waiter.abort();
    await expect(looks[index]).rejects.toMatchObject({ code: "aborted" });
  }
  expect(signals[0]?.aborted).toBe(true);
});
