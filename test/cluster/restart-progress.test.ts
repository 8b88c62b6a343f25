import { describe, expect, it } from "vitest";
import { failure, setUp, webFleet } from "../support/cluster.js";

async function stoppedAtSecond() {
  const world = setUp();
  let isBroken = false;
  const before = ({ name }: { name: string }) => {
    if (isBroken && name === "web-2") throw new Error("The balancer is down.");
  };
  const fleet = webFleet({ count: 3, rollout: { before } });
  await world.cluster.apply(fleet);
  isBroken = true;
  await failure(world.cluster.restart(fleet));
  isBroken = false;
  return { ...world, fleet, boots: () => [1, 2, 3].map((n) => world.vm(`web-${n}`).boots) };
}

describe("the rerun of a restart", () => {
  it("restarts each VM once, also those that have migrated meanwhile", async () => {
    const { cluster, fleet, vm, boots, store } = await stoppedAtSecond();
    for (const key of ["web-1", "web-3"]) await cluster.migrate(fleet, key, vm(key).host === "a" ? "b" : "a");
    await cluster.restart(fleet);
    expect(boots()).toEqual([2, 2, 2]);
    expect(await store.list("fleets/restarted/")).toEqual([]);
    await cluster.restart(fleet);
    expect(boots()).toEqual([3, 3, 3]);
  });

  it("does not take another restart's progress for its own", async () => {
    const { cluster, fleet, boots } = await stoppedAtSecond();
    await cluster.restart(fleet, { group: "web" });
    expect(boots()).toEqual([3, 2, 2]);
  });

  it("finishes a restart that the first release began", async () => {
    const { cluster, fleet, boots, store } = await stoppedAtSecond();
    const { key, version, value } = (await store.get("fleets/state/shop"))!;
    await store.compareAndSwap(
      key,
      version,
      JSON.parse(JSON.stringify(value, (name, it) => (name === "id" ? undefined : it))),
    );
    await cluster.restart(fleet);
    expect(boots()).toEqual([2, 2, 2]);
  });
});
