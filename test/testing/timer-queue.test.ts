import fc from "fast-check";
import { expect, it } from "vitest";
import { TimerQueue } from "../../src/testing/timer-queue.js";

it("gives the timers that are left by time, and equal ones in the order they were set", () => {
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.nat(9), fc.boolean()), { size: "medium" }), (plan) => {
      const queue = new TimerQueue();
      const timers = plan.map(([at]) => queue.add(at, () => {}, false));
      const left = timers.filter((timer, index) => !(plan[index]![1] && queue.remove(timer)));
      for (const timer of left.sort((a, b) => a.at - b.at)) {
        expect(queue.first).toBe(timer);
        expect([queue.remove(timer), queue.remove(timer)]).toEqual([true, false]);
      }
      expect(queue.first).toBeUndefined();
    }),
  );
});
