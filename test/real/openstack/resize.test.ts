import type { Vm } from "drover";
import { expect, it } from "vitest";
import { admin, cloud, connect, connectByProxy, failureOf, flavorOf, injectFailure, reach, single } from "./harness.js";

const LARGE = { flavor: "lab.large" };

it("checks health in VERIFY_RESIZE, and a rerun confirms a server that was left there", async () => {
  const cluster = connect();
  const { vm } = await reach(cluster, single());
  const interruption = new AbortController();
  const seen: string[] = [];
  const health = async ({ id, flavor }: Vm): Promise<boolean> => {
    if (flavor !== "lab.large") return true;
    seen.push(await flavorOf(id));
    interruption.abort();
    return true;
  };
  await expect(cluster.apply(single(LARGE, { health }), { signal: interruption.signal })).rejects.toThrow();
  expect([...seen, await flavorOf(vm.id)]).toEqual(["VERIFY_RESIZE lab.large", "VERIFY_RESIZE lab.large"]);

  await reach(connect(), single(LARGE, { health }));
  expect(seen.length).toBeGreaterThan(1);
  expect(await cloud.actions(vm.id)).toEqual(["create", "resize", "confirmResize"]);
  expect(await flavorOf(vm.id)).toBe("ACTIVE lab.large");
});

it("resizes on a cloud that confirms by itself, early or late, and says when it is too late to revert", async () => {
  const { cluster, proxy } = await connectByProxy();
  const { vm } = await reach(cluster, single());
  const confirm = async (): Promise<void> => {
    await cloud.awaitStatus(vm.id, "VERIFY_RESIZE");
    await cloud.act(vm.id, { confirmResize: null }, "ACTIVE");
  };
  proxy.interfere = async ({ body }, forward) => {
    if (body.includes("confirmResize")) await confirm();
    return forward();
  };
  await reach(cluster, single(LARGE));
  expect(await flavorOf(vm.id)).toBe("ACTIVE lab.large");

  proxy.interfere = async ({ body }, forward) => {
    const reply = await forward();
    if (body.includes('"resize"')) await confirm();
    return reply;
  };
  const health = async ({ flavor }: Vm): Promise<boolean> => flavor === "lab.large";
  const { result } = await failureOf(cluster.apply(single({}, { health, healthTimeout: "1s", onFailure: "revert" })));
  expect(result.steps).toMatchObject([{ outcome: "failed" }]);
  expect(await flavorOf(vm.id)).toBe("ACTIVE lab.small");
  await reach(cluster, single());
});

it("resizes a stopped server to the smallest flavor that fits, and leaves it stopped", async () => {
  const cluster = connect();
  const { vm } = await reach(cluster, single({ state: "stopped" }));
  const { impacts } = await reach(cluster, single({ state: "stopped", flavor: null, cpus: 2, memory: "1500MiB" }));
  expect([impacts, await flavorOf(vm.id)]).toEqual([["update none"], "SHUTOFF lab.large"]);
});

it("reports a resize that falls back to the old flavor, or ends in ERROR, and recovers from both", async () => {
  const cluster = connect();
  const { vm } = await reach(cluster, single());
  const { result } = await failureOf(cluster.apply(single({ flavor: "lab.oversize" })));
  expect(result.steps[0]?.error?.code).toBe("no-capacity");
  expect(result.steps[0]?.error?.message).toMatch(/still has the flavor lab\.small.*no other host has room.*req-/);
  expect(await flavorOf(vm.id)).toBe("ACTIVE lab.small");

  await injectFailure(vm.id, "migrate_disk_and_power_off");
  expect((await failureOf(cluster.apply(single(LARGE)))).result.steps[0]?.error?.message).toContain("is in ERROR");
  await cloud.act(vm.id, { reboot: { type: "HARD" } }, "ACTIVE");
  await injectFailure(vm.id, "");
  await admin.act(vm.id, { "os-resetState": { state: "error" } }, "ERROR");
  await reach(cluster, single(LARGE));
  expect(await flavorOf(vm.id)).toBe("ACTIVE lab.large");
});
