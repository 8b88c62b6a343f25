import { formatCluster } from "drover";
import { describe, expect, it } from "vitest";
import { failure, setUp, webFleet } from "../support/cluster.js";
import { counts, gather } from "./support.js";

const shared = { storage: "shared", failover: true, memory: "30GiB" };
const tolerant = () => setUp({}, { placement: { tolerate: { hosts: 1 } } });

describe("cluster.resilience", () => {
  it("is safe exactly when a failover then brings every VM back", async () => {
    for (const [count, verdict] of [
      [4, "safe"],
      [5, "unsafe"],
    ] as const) {
      const { cluster, lab } = setUp();
      await cluster.apply(webFleet({ count, vm: shared }));
      expect((await cluster.resilience()).verdict).toBe(verdict);
      lab.powerOff("a");
      await cluster.failover("a", { fenced: true }).catch(() => {});
      expect(lab.truth().filter(({ healthy }) => healthy).length === count).toBe(verdict === "safe");
    }
  });

  it("holds a group that cannot fail over to its floor, and shows that in the picture", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(webFleet({ count: 3, rollout: { minAvailable: 2 } }));
    expect(await cluster.resilience()).toMatchObject({ verdict: "safe", scenarios: [{ lost: ["web-1"] }, {}, {}] });
    expect((await cluster.resilience({ tolerate: { hosts: 2 } })).verdict).toBe("unsafe");
    gather(lab, "b");
    const resilience = await cluster.resilience();
    expect(formatCluster(await cluster.hosts(), await cluster.vms(), { resilience, width: 100 })).toContain(
      "Resilience  unsafe\n  Without b, group shop/web would have 0 running, and its floor is 2.",
    );
  });

  it("holds the VMs outside groups to the fleet's floor", async () => {
    const { cluster, lab } = setUp();
    const vms = ["x", "y"].map((name) => ({ name, image: "debian" }));
    await cluster.apply({ name: "shop", vms, rollout: { minAvailable: 1 } });
    gather(lab, "b");
    expect((await cluster.resilience()).verdict).toBe("unsafe");
  });

  it("is not safe while a host's VMs cannot be seen", async () => {
    const { cluster, lab } = setUp();
    lab.setReachable("a", false);
    expect(await cluster.resilience()).toMatchObject({
      verdict: "undecided",
      reason: expect.stringContaining("a does not"),
    });
  });
});

describe("placement.tolerate", () => {
  it.each([
    ["a further VM", { count: 5, vm: shared }],
    ["larger VMs", { count: 4, vm: { ...shared, memory: "32600MiB" } }],
  ])("refuses %s that would use up the room for a failover", async (_, group) => {
    const { cluster, writes } = tolerant();
    await cluster.apply(webFleet({ count: 4, vm: shared }));
    writes.length = 0;
    const error = await failure(cluster.apply(webFleet(group)));
    expect([error.code, writes]).toEqual(["no-capacity", []]);
    expect(error.message).toContain("would break tolerate");
  });

  it("only warns of the start of a VM that had stopped", async () => {
    const { cluster, lab, open } = setUp();
    const fleet = webFleet({ count: 5, vm: shared });
    await cluster.apply(fleet);
    lab.setState("web-1", "stopped");
    const { warnings } = await open({ placement: { tolerate: { hosts: 1 } } }).apply(fleet);
    expect(warnings.join()).toContain("will not meet placement.tolerate");
  });

  it("only warns of a migration", async () => {
    const hosts = [..."abc"].map((name) => ({ name, cpus: 64, memory: "4608MiB" }));
    const vm = (name, memory, host) => ({ name, image: "debian", cpus: 1, ...shared, memory, placement: { host } });
    const { cluster, open } = setUp({ hosts });
    const vms = [vm("big", "3200MiB", "a"), vm("s1", "1500MiB", "b"), vm("s2", "1500MiB", "b")];
    await cluster.apply({ name: "shop", vms });
    await cluster.apply({ name: "shop", vms: vms.map(({ placement, ...rest }) => rest) });
    const { warnings } = await open({ placement: { tolerate: { hosts: 1 } } }).migrate("shop", "s1", "c");
    expect(warnings.join()).toContain("will not meet placement.tolerate");
  });

  it("only warns of a drain or a failover", async () => {
    const { cluster, lab } = tolerant();
    await cluster.apply(webFleet({ count: 4, vm: shared }));
    expect((await cluster.drain("a", { dryRun: true })).warnings.join()).toContain("will not meet placement.tolerate");
    lab.powerOff("a");
    expect((await cluster.failover("a", { fenced: true })).warnings.join()).toContain(
      "will not meet placement.tolerate",
    );
  });

  it("keeps a rebalance from spreading out the room that a large VM needs", async () => {
    const hosts = [..."abcd"].map((name) => ({ name, cpus: 64, memory: "4608MiB" }));
    const vm = (name: string, memory: string) => ({ name, image: "debian", cpus: 1, ...shared, memory });
    const smalls = [1, 2, 3, 4, 5, 6].map((n) => vm(`s${n}`, "1000MiB"));
    const after = async (placement: object) => {
      const { cluster, open, lab } = setUp({ hosts });
      await cluster.apply({ name: "shop", vms: [vm("big", "3200MiB"), ...smalls] });
      lab.move("big", "a");
      for (const [index, { name }] of smalls.entries()) lab.move(name, index < 3 ? "b" : "c");
      await open({ placement }).rebalance();
      return [(await cluster.resilience()).verdict, counts(lab, "d")[0]];
    };
    expect(await after({})).toEqual(["unsafe", 2]);
    expect(await after({ tolerate: { hosts: 1 } })).toEqual(["safe", 0]);
  });
});
