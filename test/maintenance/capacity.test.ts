import { expect, it } from "vitest";
import { failure, setUp } from "../support/cluster.js";
import { counts, fleetOf, namesOn, range } from "./support.js";

it("spreads nine VMs that three runners create at once as 3/3/3", async () => {
  const { lab, open, clock } = setUp();
  lab.intercept(async (call, next) => {
    if (call.op === "converge") await clock.sleep(60_000);
    return next();
  });
  await Promise.all([open().apply(fleetOf("x", 4)), open().apply(fleetOf("y", 4)), open().apply(fleetOf("z", 1))]);
  expect(counts(lab)).toEqual([3, 3, 3]);
});

it("fails at plan time with each host's reason, counting strangers and the reserve", async () => {
  const { lab, cluster, writes } = setUp({}, { placement: { reserve: { memory: "4GiB" } } });
  lab.add({ name: "stranger", host: "a", memory: "40GiB" });
  lab.add({ name: "other", host: "b", memory: "30GiB", state: "stopped" });
  await cluster.cordon("c");
  const error = await failure(cluster.apply(fleetOf("big", 1, { memory: "32GiB" })));
  expect(error.code).toBe("no-capacity");
  expect(error.message).toMatch(
    /a: not enough memory: needs 32GiB, has 20GiB of 60GiB free.*b: .*has 30GiB.*c: is cordoned/s,
  );
  expect(writes).toEqual([]);
});

it("keeps every runner's new VMs off a cordoned host until the cordon is lifted", async () => {
  const { lab, cluster, open } = setUp();
  await cluster.cordon("a");
  await open().apply(fleetOf("x", 4));
  expect(counts(lab)).toEqual([0, 2, 2]);
  expect((await cluster.hosts()).map(({ cordoned }) => cordoned)).toEqual([true, false, false]);
  await cluster.uncordon("a");
  await open().apply(fleetOf("x", 6));
  expect(counts(lab)).toEqual([2, 2, 2]);
});

it("cordons a host that does not answer, and refuses one that does not exist", async () => {
  const { lab, cluster } = setUp();
  lab.setReachable("a", false);
  await cluster.cordon("a");
  expect((await cluster.hosts()).find(({ name }) => name === "a")).toMatchObject({
    cordoned: true,
    state: "unreachable",
  });
  for (const call of [cluster.cordon("bb"), cluster.uncordon("bb"), cluster.drain("bb")].map(failure)) {
    expect(await call).toMatchObject({ code: "invalid-input", message: expect.stringContaining('Did you mean "b"?') });
  }
});

it("waits for another runner's creates on a host, and then drains those too", async () => {
  const { lab, cluster, open, clock } = setUp();
  lab.intercept(async (call, next) => {
    if (call.op === "converge") await clock.sleep(20_000);
    return next();
  });
  const applying = open().apply(fleetOf("x", 3));
  await clock.sleep(5000);
  expect(await cluster.drain("a")).toMatchObject({ empty: true, verdicts: [{ key: "x1", verdict: "migrate" }] });
  await applying;
  expect(namesOn(lab, "a")).toEqual([]);
});

it("keeps the room that a migration is about to take from another runner's create", async () => {
  const { lab, cluster, open, clock } = setUp({ migrationTime: "1m" });
  await cluster.apply(fleetOf("x", 1, { memory: "40GiB" }));
  lab.add({ name: "hog", host: "c", memory: "60GiB" });
  const onB = range(lab, () => namesOn(lab, "b").length);
  const draining = cluster.drain("a");
  await clock.sleep(5000);
  expect(await failure(open().apply(fleetOf("y", 1, { memory: "40GiB" })))).toMatchObject({ code: "no-capacity" });
  await draining;
  expect(onB.max).toBe(1);
});

it("carries round-robin on from one run to the next", async () => {
  const { lab, open } = setUp({}, { placement: { strategy: "round-robin" } });
  for (const name of "wxyz") await open().apply(fleetOf(name, 1));
  expect([..."abc"].map((host) => namesOn(lab, host))).toEqual([["w1", "z1"], ["x1"], ["y1"]]);
});

it("moves a VM first when its new size no longer fits its host", async () => {
  const { lab, cluster, vm } = setUp();
  await cluster.apply(fleetOf("x", 1));
  lab.add({ name: "hog", host: vm("x1").host, memory: "60GiB" });
  const { steps } = await cluster.apply(fleetOf("x", 1, { memory: "16GiB" }));
  expect(steps.map(({ action }) => action)).toEqual(["migrate", "update"]);
  expect(vm("x1").host).not.toBe(vm("hog").host);
});
