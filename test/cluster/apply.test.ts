import { formatPlan } from "drover";
import { describe, expect, it } from "vitest";
import { setUp, webFleet } from "../support/cluster.js";

describe("the main job", () => {
  it("spreads a group, ignores a migration, resizes with half of it up, and destroys it", async () => {
    const { cluster, lab, vm } = setUp({ bootTime: "20s", stopTime: "3s" });
    const rollout = { minAvailable: "50%", health: { http: { port: 80 } } };
    const { vms } = await cluster.apply(webFleet({ rollout }));
    expect(vms.map(({ host }) => host).sort()).toEqual(["a", "a", "b", "b", "c", "c"]);
    expect(vms.map(({ address }) => address)).toEqual([100, 101, 102, 103, 104, 105].map((n) => `192.0.2.${n}`));
    expect(lab.truth().every(({ healthy }) => healthy)).toBe(true);

    lab.move("web-1", vm("web-1").host === "a" ? "b" : "a");
    expect((await cluster.plan(webFleet({ rollout }))).steps).toEqual([]);

    let fewest = 6;
    const stop = lab.watch(() => {
      fewest = Math.min(fewest, lab.truth().filter(({ healthy }) => healthy).length);
    });
    const larger = webFleet({ rollout, vm: { memory: "2GiB" } });
    const plan = await cluster.plan(larger);
    expect(plan.rollouts).toEqual([{ group: "web", size: 6, floor: 3, window: 3, batches: [6], surge: 0 }]);
    expect(formatPlan(plan)).toContain("memory: 1GiB → 2GiB");
    const resized = await cluster.apply(larger, { plan });
    stop();
    expect(fewest).toBe(3);
    expect(resized.vms.map(({ id, macs, address }) => [id, macs, address])).toEqual(
      vms.map(({ id, macs, address }) => [id, macs, address]),
    );
    expect(lab.truth().map(({ memoryMiB }) => memoryMiB)).toEqual(Array(6).fill(2048));

    await cluster.destroy("shop");
    expect(lab.truth()).toEqual([]);
    expect(await cluster.registry.list("lan")).toEqual([]);
  });
});
