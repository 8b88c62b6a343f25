import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { type Cluster, createCluster, type Fleet } from "drover";
import { crashableRunner } from "drover/testing";
import { expect, it } from "vitest";
import { failure, pools, setUp, small } from "../support/cluster.js";
import { healthy, PROBED, range } from "./support.js";

const HOSTS = ["a", "b", "c"];

/** Three web servers, of which one restarts to move and one cannot move, behind a load balancer. */
async function shop(uniqueIds = true) {
  const kit = setUp({ bootTime: "5s", migrationTime: "3s", uniqueIds });
  const { lab, clock } = kit;
  const balancer = new Set<string>();
  const hooks = {
    before: ({ key }: { key: string }) => balancer.delete(key),
    after: ({ key }: { key: string }) => balancer.add(key),
  };
  const fleet: Fleet = {
    name: "shop",
    groups: [{ name: "web", count: 3, vm: small, rollout: { ...PROBED, ...hooks } }],
  };
  await kit.cluster.apply(fleet);
  lab.setMobility("web-1", "cold");
  lab.setMobility("web-2", { never: "it has a GPU" });
  const patched: string[] = [];
  const disturbed: string[] = [];
  const reboot = (host: string): void => {
    patched.push(host);
    disturbed.push(
      ...lab
        .truth()
        .filter((vm) => vm.host === host && vm.state === "running")
        .map(({ name }) => name),
    );
    lab.setReachable(host, false);
    clock.setTimer(45_000, () => lab.setReachable(host, true));
  };
  const options = { runId: "june", fleets: [fleet], unmovable: "stop" as const };
  return { ...kit, fleet, balancer, patched, disturbed, reboot, options, up: range(lab, () => healthy(lab)) };
}

const cordoned = async (cluster: Cluster): Promise<string[]> =>
  (await cluster.hosts()).filter((host) => host.cordoned).map(({ name }) => name);

it("reboots each host while it is empty, keeps the floor, and brings back what it stopped", async () => {
  const { cluster, lab, fleet, reboot, options, patched, disturbed, up, balancer } = await shop();
  const phases: string[] = [];
  cluster.on("maintenance", ({ host, phase }) => host === "b" && phases.push(phase));
  const inBalancer: boolean[] = [];
  const work = (host: string): void => {
    inBalancer.push(balancer.has("web-2"));
    reboot(host);
  };
  expect(await cluster.maintain(HOSTS, work, options)).toMatchObject({ done: HOSTS, skipped: [] });
  expect([patched, disturbed, up.min, healthy(lab)]).toEqual([HOSTS, [], 2, 3]);
  expect([inBalancer, balancer.size]).toEqual([[true, false, true], 3]);
  expect(phases).toEqual(["draining", "working", "waiting", "starting", "done"]);
  expect([await cordoned(cluster), (await cluster.plan(fleet)).steps]).toEqual([[], []]);

  expect(await cluster.maintain(HOSTS, reboot, options)).toMatchObject({ done: [], skipped: HOSTS });
  expect(await cluster.maintain(["c"], reboot, { ...options, runId: "july" })).toMatchObject({ done: ["c"] });
});

it("stops at a host whose work fails, keeps it cordoned, and takes it first the next time", async () => {
  const { cluster, reboot, options, patched } = await shop();
  const cause = new Error("apt failed");
  const error = await failure(
    cluster.maintain(HOSTS, (host) => (host === "b" ? Promise.reject(cause) : reboot(host)), options),
  );
  expect(error).toMatchObject({ code: "apply-failed", host: "b", cause, result: { done: ["a"] } });
  expect(await cordoned(cluster)).toEqual(["b"]);
  await cluster.maintain(["c", "b", "a"], reboot, options);
  expect(patched).toEqual(HOSTS);
});

it("gives up on a host that does not come back, and does not reboot it again once it has", async () => {
  const { cluster, lab, reboot, options, patched } = await shop();
  const error = await failure(
    cluster.maintain(HOSTS, (host) => lab.setReachable(host, false), { ...options, hostTimeout: "3m" }),
  );
  expect(error).toMatchObject({
    code: "timeout",
    host: "a",
    message: expect.stringMatching(/3m waiting for a to be back/),
  });
  lab.setReachable("a", true);
  await cluster.maintain(HOSTS, reboot, options);
  expect(patched).toEqual(["b", "c"]);
});

it("waits for a test of one's own, and leaves a cordon that a person had set", async () => {
  const { cluster, clock, options } = await shop();
  await cluster.cordon("c");
  const readyAt = clock.now() + 600_000;
  await cluster.maintain(["c"], () => {}, { ...options, ready: () => clock.now() >= readyAt });
  expect(clock.now()).toBeGreaterThanOrEqual(readyAt);
  expect(await cordoned(cluster)).toEqual(["c"]);
});

it("starts its own VMs that were left on the host and went down with it", async () => {
  const { cluster, lab, options, vm } = await shop();
  await cluster.maintain(["b"], () => lab.setState("web-2", "stopped"), { ...options, unmovable: "leave" });
  expect(vm("web-2").healthy).toBe(true);
});

it("puts a VM back in service that its host started by itself", async () => {
  const { cluster, lab, options, balancer } = await shop();
  await cluster.maintain(["b"], () => lab.setState("web-2", "running"), options);
  expect([balancer.size, healthy(lab)]).toEqual([3, 3]);
});

it("never calls the work for a host that it cannot empty, or for any if one is unknown", async () => {
  const { cluster, reboot, options, patched } = await shop();
  expect(await failure(cluster.maintain(["b"], reboot, { runId: "june" }))).toMatchObject({
    code: "blocked",
    host: "b",
  });
  expect(await failure(cluster.maintain(["a", "z"], reboot, options))).toMatchObject({ code: "invalid-input" });
  expect((await failure(cluster.maintain(["a"], reboot, undefined as never))).message).toMatch(
    /runId: This is required/,
  );
  expect([patched, await cordoned(cluster)]).toEqual([[], []]);
});

it("has one host out at a time even with two runs at once", async () => {
  const { open, reboot, options, disturbed, up, lab, clock } = await shop();
  const out: number[] = [];
  const work = async (host: string): Promise<void> => {
    reboot(host);
    await clock.sleep(30_000);
    out.push((await lab.observe({ clock, signal: new AbortController().signal } as never)).silent.length);
  };
  await Promise.all([
    open().maintain(["a"], work, options),
    open().maintain(["c"], work, { ...options, runId: "other" }),
  ]);
  expect([out, disturbed, up.min]).toEqual([[1, 1], [], 2]);
});

it("ends on an abort even if the work ignores it", async () => {
  const { cluster, options } = await shop();
  const controller = new AbortController();
  const work = (): Promise<never> => new Promise(() => controller.abort());
  expect(await failure(cluster.maintain(HOSTS, work, { ...options, signal: controller.signal }))).toMatchObject({
    code: "aborted",
  });
});

it.each([true, false])(
  "is finished by a rerun wherever it is killed (unique ids: %s)",
  async (uniqueIds) => {
    const stride = Number(process.env.DROVER_STRIDE ?? 61);
    let kills = 0;
    for (let at = 1; ; at += stride) {
      const { cluster, lab, store, clock, fleet, reboot, options, patched, disturbed, up, balancer } =
        await shop(uniqueIds);
      const runner = crashableRunner({ drivers: [lab], store, pools, clock }, (point): void => {
        if (point === at) runner.crash();
      });
      const doomed = createCluster(runner.options);
      const finished: string[] = [];
      doomed.on("maintenance", ({ host, phase }) => phase === "done" && finished.push(host));
      if ((await runner.run(doomed.maintain(HOSTS, runner.guard(reboot), options))) !== "crashed") break;
      kills++;
      const first = patched.length;
      await cluster.maintain(HOSTS, reboot, options);
      const state = {
        all: [...new Set(patched)],
        disturbed,
        floor: up.min,
        healthy: healthy(lab),
        serving: balancer.size,
        vms: lab.truth().length,
      };
      expect(state, `killed at ${at}`).toEqual({ all: HOSTS, disturbed: [], floor: 2, healthy: 3, serving: 3, vms: 3 });
      expect(patched.slice(first).filter((host) => finished.includes(host))).toEqual([]);
      expect([await cordoned(cluster), (await cluster.plan(fleet)).steps], `killed at ${at}`).toEqual([[], []]);
    }
    expect(kills).toBeGreaterThan(10);
  },
  300_000,
);

it("runs the example", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", "examples/maintenance.ts"]);
  expect(stdout).toMatch(/render: stop \(it has a GPU passed through\)/);
  expect(stdout.match(/^rebooting hv\d with 0 guests running$/gm)).toHaveLength(3);
  expect(stdout).toMatch(/fewest web servers up: 6\nrender is running/);
});
