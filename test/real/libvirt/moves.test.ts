import { join } from "node:path";
import type { Fleet } from "drover";
import { expect, test } from "vitest";
import { run } from "../../lab/install.js";
import {
  ABRUPT,
  allDomains,
  allVolumes,
  answerOf,
  applyOne,
  cleanUpAfterEach,
  disksOf,
  eventually,
  expectNoChanges,
  expectOnly,
  HEALTHY,
  lab,
  migrateByHand,
  openCluster,
  otherHost,
  SMALL,
  single,
} from "./harness.js";

cleanUpAfterEach();

const MOVE = "--persistent --undefinesource";

test("a guest migrates live with local and shared disks, and stopped too, leaving one definition and no volume", async () => {
  const hosts = lab.hosts.map(({ uri, address }, index) => (index === 1 ? { uri, migrationAddress: address } : uri));
  const cluster = openCluster({ hosts });
  const disks = [
    { name: "near", size: "16MiB" },
    { name: "far", size: "16MiB", storage: "shared" },
  ];
  const on = (host: string, state?: "stopped"): Fleet =>
    single({ disks, state, autostart: true, placement: { host } }, HEALTHY);
  const { address, id } = await applyOne(cluster, on("host1"));
  const { bootId } = await answerOf(address);
  await disksOf(address, "near=local");
  await disksOf(address, "far=remote");
  const written = { near: { word: "local" }, far: { word: "remote" } };

  await expectOnly([await applyOne(cluster, on("host2"))]);
  expect(await answerOf(address)).toMatchObject({ bootId });
  expect(await disksOf(address)).toMatchObject(written);
  expect(await lab.virsh("host2", ["dominfo", id])).toMatch(/Autostart:\s+enable/);

  await applyOne(cluster, on("host2", "stopped"));
  await expectOnly([await applyOne(cluster, on("host3", "stopped"))]);
  await applyOne(cluster, on("host3"));
  expect(await answerOf(address)).toMatchObject({ boots: 2 });
  expect(await disksOf(address)).toMatchObject(written);
});

test("a stopped linked clone arrives with the contents of its image", async () => {
  const cluster = openCluster();
  await applyOne(cluster, single({ state: "stopped", placement: { host: "host1" } }));
  const vm = await applyOne(cluster, single({ state: "stopped", placement: { host: "host2" } }));
  await expectOnly([vm]);
  const root = (await lab.volumes("host2")).find((name) => name.includes("-root-"))!;
  const { stdout } = await run("qemu-img", [
    "compare",
    lab.imageFile,
    join(lab.hosts[1]!.folder, "lib", "images", root),
  ]);
  expect(stdout).toContain("identical");
});

test("a move by hand is no drift, a pinned VM is moved back, and a plan finds its VM again", async () => {
  const cluster = openCluster(ABRUPT);
  const { id, host: first } = await applyOne(cluster, single({ storage: "shared" }));
  const [second, third] = [otherHost(first), otherHost(first, otherHost(first))];
  await migrateByHand(first, second, id, MOVE);
  await expectNoChanges(cluster, single({ storage: "shared" }));

  const larger = { storage: "shared", memory: "320MiB" };
  const plan = await cluster.plan(single(larger));
  await migrateByHand(second, third, id, MOVE);
  await cluster.apply(single(larger), { plan });
  expect(await lab.virsh(third, ["dominfo", id])).toMatch(/State:\s+running.*Max memory:\s+327680/s);

  const pinned = single({ ...larger, placement: { host: first } });
  expect((await cluster.plan(pinned)).steps).toMatchObject([{ action: "migrate", host: first, impact: "live" }]);
  const cautious = openCluster({ migration: {} });
  await expect(cautious.apply(pinned)).rejects.toThrow(/migration\.unsafe/);
  await expectOnly(await cluster.vms());
  await expectOnly([await applyOne(cluster, pinned)]);
  expect(await allDomains()).toEqual([`${first}/db`]);
  await cluster.destroy("shop");
  await expectOnly([]);
});

test("a transient guest with a stale twin is one VM that survives a restart, and two that run are a conflict", async () => {
  const cluster = openCluster(ABRUPT);
  const { id, host: old } = await applyOne(cluster, single());
  const now = otherHost(old);
  await migrateByHand(old, now, id, "--copy-storage-all");
  const staleVolumes = await lab.volumes(old);
  const { steps, warnings } = await cluster.plan(single());
  expect(steps).toEqual([]);
  expect(warnings.join()).toContain(old);

  expect(await applyOne(cluster, single({ memory: "320MiB" }))).toMatchObject({ id, host: now });
  expect(await lab.virsh(now, ["dominfo", id])).toMatch(/State:\s+running.*327680.*Persistent:\s+yes/s);
  expect(await lab.virsh(old, ["domstate", id])).toBe("shut off");

  await lab.virsh(old, ["start", id]);
  await expect(cluster.apply(single({ memory: "384MiB" }))).rejects.toThrow(/runs on several hosts/);
  await cluster.resolve("shop", "db", { keep: { host: now } });
  expect(await allDomains()).toEqual([`${now}/db`]);
  expect(await lab.volumes(old)).toEqual(staleVolumes);
});

test("a silent host costs only its own VMs, which are neither recreated nor forgotten", async () => {
  const cluster = openCluster({ timeout: "10s" });
  const web = (memory: string): Fleet => ({
    name: "shop",
    defaults: { ...SMALL, memory, state: "stopped" },
    vms: [
      { name: "a", placement: { host: "host1" } },
      { name: "b", placement: { host: "host2" } },
    ],
  });
  const { vms } = await cluster.apply(web("256MiB"));
  const volumes = await allVolumes();
  await lab.cut("host2");

  const error = await cluster.apply(web("320MiB")).catch((thrown) => thrown);
  expect(error.result.blocked).toMatchObject([{ key: "b", reason: expect.stringContaining("host2") }]);
  expect(error.result.vms).toMatchObject([{ memoryMiB: 320 }, { state: "unknown", address: vms[1]?.address }]);
  expect(await lab.virsh("host1", ["dominfo", "a"])).toMatch(/Max memory:\s+327680/);
  expect([await allDomains(), await allVolumes()]).toEqual([["host1/a", "host2/b"], volumes]);

  await lab.heal("host2");
  await eventually(async () => expect((await cluster.hosts()).map(({ state }) => state)).toEqual(["up", "up", "up"]));
  expect((await cluster.apply(web("320MiB"))).steps).toMatchObject([{ key: "b", action: "update", outcome: "done" }]);
});
