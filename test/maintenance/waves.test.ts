import type { Fleet } from "drover";
import { describe, expect, it } from "vitest";
import { failure, setUp, small, vmFleet, webFleet } from "../support/cluster.js";
import { fleetOf, healthy, range } from "./support.js";

const HOSTS = [..."abcdef"];
const six = () => setUp({ hosts: HOSTS.map((name) => ({ name, cpus: 16, memory: "8704MiB" })), migrationTime: "3s" });

/** Work that takes a minute, and notes which hosts were out together and what still ran on them. */
function patcher({ lab, clock }: ReturnType<typeof setUp>) {
  const seen = { patched: [] as string[], disturbed: [] as string[], out: 0, mostOut: 0 };
  const work = async (host: string) => {
    seen.patched.push(host);
    seen.mostOut = Math.max(seen.mostOut, ++seen.out);
    await clock.sleep(60_000);
    seen.disturbed.push(...lab.truth().flatMap((vm) => (vm.host === host && vm.state === "running" ? vm.name : [])));
    seen.out--;
  };
  return { seen, work };
}

describe("maintain in waves", () => {
  it.each([
    ["auto", 3, 2],
    [2, 2, 3],
    [undefined, 1, 6],
  ] as const)("with atOnce %s takes %i hosts at a time, as its dry run says", async (atOnce, size, count) => {
    const world = six();
    const { cluster, lab, store } = world;
    await cluster.apply(fleetOf("vm", 24));
    const { seen, work } = patcher(world);
    const before = await store.list("");
    const rehearsal = await cluster.maintain(HOSTS, work, { runId: "r", atOnce, dryRun: true });
    expect([seen.patched, rehearsal.done, await store.list("")]).toEqual([[], [], before]);

    const fullest = range(lab, () =>
      Math.max(...HOSTS.map((host) => lab.truth().filter((vm) => vm.host === host).length)),
    );
    const result = await cluster.maintain(HOSTS, work, { runId: "r", atOnce });
    expect([seen.patched.toSorted(), seen.disturbed, seen.mostOut]).toEqual([HOSTS, [], size]);
    expect(result.waves).toHaveLength(count);
    expect(result.waves).toEqual(rehearsal.waves);
    expect(result.steps.map(({ key, host }) => [key, host])).toEqual(
      rehearsal.steps.map(({ key, host }) => [key, host]),
    );
    expect(fullest.max).toBeLessThanOrEqual(8);
    // Only the VMs of the first wave find no patched host, and so move twice.
    expect(result.steps).toHaveLength(24 + 4 * size);
  });

  it("stops no more members together than the floor allows", async () => {
    const world = six();
    const members = HOSTS.map((host) => ({ name: `web-${host}`, placement: { host } }));
    await world.cluster.apply(webFleet({ members, rollout: { minAvailable: 4 } }));
    const up = range(world.lab, () => healthy(world.lab));
    const { seen, work } = patcher(world);
    await world.cluster.maintain(HOSTS, work, { runId: "r", atOnce: "auto", unmovable: "stop" });
    expect([up.min, seen.mostOut, seen.disturbed, healthy(world.lab)]).toEqual([4, 2, [], 6]);
  });

  it("puts the rest of a wave back when one host fails, and starts no further wave", async () => {
    const world = six();
    await world.cluster.apply(fleetOf("vm", 24));
    const { seen, work } = patcher(world);
    let broken: string | undefined;
    const flaky = (host: string) => {
      broken ??= host;
      return host === broken ? Promise.reject(new Error("apt failed")) : work(host);
    };
    const options = { runId: "r", atOnce: 3 };
    const error = await failure(world.cluster.maintain(HOSTS, flaky, options));
    expect([error.host, error.result.done, seen.patched.length]).toEqual([broken, seen.patched, 2]);
    expect((await world.cluster.hosts()).flatMap((it) => (it.cordoned ? it.name : []))).toEqual([broken]);
    await world.cluster.maintain(HOSTS, work, options);
    expect([seen.patched[2], seen.patched.toSorted()]).toEqual([broken, HOSTS]);
  });

  it("finds other hosts for a wave whose targets have been cordoned meanwhile", async () => {
    const world = six();
    await world.cluster.apply(fleetOf("vm", 12));
    const { seen, work } = patcher(world);
    const cordoning = (host: string) => world.cluster.cordon(host).then(() => work(host));
    await world.cluster.maintain(["a", "b", "c", "d"], cordoning, { runId: "r", atOnce: 2 });
    expect([seen.patched.length, seen.disturbed]).toEqual([4, []]);
  });
});

describe("the check before maintenance", () => {
  it("names the obstacles on every host, and touches none", async () => {
    const world = setUp();
    await world.cluster.apply(vmFleet({ name: "pinned", placement: { host: "b" } }));
    world.lab.add({ name: "stranger", host: "c" });
    const { seen, work } = patcher(world);
    const error = await failure(world.cluster.maintain(["a", "b", "c"], work, { runId: "r" }));
    expect([error.code, error.host, seen.patched]).toEqual(["blocked", "b", []]);
    const { blocked } = await world.cluster.maintain(["a", "b", "c"], work, { runId: "r", dryRun: true });
    expect(blocked.map(({ key }) => key)).toEqual(["pinned", "stranger"]);
    expect(error.result.blocked).toEqual(blocked);
  });

  it("refuses while a later host does not answer", async () => {
    const world = setUp();
    world.lab.setReachable("c", false);
    const { seen, work } = patcher(world);
    const error = await failure(world.cluster.maintain(["a", "c"], work, { runId: "r" }));
    expect([error.code, error.host, seen.patched]).toEqual(["unreachable", "c", []]);
  });

  it("counts on the room that the earlier hosts will have", async () => {
    const world = setUp();
    const sizes = { a: "20GiB", b: "50GiB", c: "20GiB" };
    const fleet: Fleet = vmFleet(...Object.entries(sizes).map(([name, memory]) => ({ name, ...small, memory })));
    await world.cluster.apply(fleet);
    for (const name of Object.keys(sizes)) world.lab.move(name, name);
    expect((await world.cluster.drain("b", { dryRun: true })).blocked).toHaveLength(1);
    const { done } = await world.cluster.maintain(["a", "b"], () => {}, { runId: "r" });
    expect(done).toEqual(["a", "b"]);
  });
});
