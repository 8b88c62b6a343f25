import type { Fleet } from "drover";
import { expect, test } from "vitest";
import { run } from "../../lab/install.js";
import {
  answerOf,
  cleanUpAfterEach,
  expectNoChanges,
  expectOnly,
  HEALTHY,
  HOSTS,
  lab,
  migrateByHand,
  openCluster,
  otherHost,
  SMALL,
  temporaryFolder,
} from "./harness.js";
import { watch } from "./watch.js";

cleanUpAfterEach();

const shop = (memory: string): Fleet => ({
  name: "shop",
  groups: [{ name: "web", count: 4, vm: { ...SMALL, memory }, rollout: { minAvailable: "50%", ...HEALTHY } }],
});

test("a group spreads, is found after virsh moves a member, grows with half of it up, and leaves nothing", async () => {
  const cluster = openCluster();
  const { vms } = await cluster.apply(shop("256MiB"));
  expect(new Set(vms.map(({ host }) => host))).toEqual(new Set(HOSTS));
  const before = await Promise.all(vms.map(({ address }) => answerOf(address)));
  expect(before.map(({ hostname }) => hostname)).toEqual(["web-1", "web-2", "web-3", "web-4"]);
  await expectOnly(vms);

  const { id, host } = vms[1]!;
  await migrateByHand(host!, otherHost(host), id, "--persistent --undefinesource --copy-storage-all");
  await expectNoChanges(cluster, shop("256MiB"));

  // The gate holds for long enough that the poller has seen each guest come back too.
  const grown = shop("384MiB");
  grown.groups![0]!.rollout!.minReady = "3s";
  const stopWatching = watch(vms.map(({ address }) => address));
  let counts: number[] = [];
  const result = await cluster.apply(grown).finally(async () => {
    counts = await stopWatching();
  });
  expect(Math.min(...counts)).toBeGreaterThanOrEqual(2);
  expect(Math.min(...counts)).toBeLessThan(4);
  expect(result.vms.map(({ id, address }) => [id, address])).toEqual(vms.map(({ id, address }) => [id, address]));
  expect(result.vms[1]?.host).toBe(otherHost(host));
  for (const [index, { address }] of vms.entries()) {
    const { boots, memoryKiB } = await answerOf(address);
    expect([boots, memoryKiB > before[index]!.memoryKiB + 100_000]).toEqual([2, true]);
  }

  await cluster.destroy("shop");
  await expectOnly([]);
  for (const name of HOSTS) expect(await lab.volumes(name)).toEqual(["base.qcow2"]);
});

test("the example runs to its end, and its process exits by itself", async () => {
  const { cidr, range } = lab.pool();
  const options = { image: "base.qcow2", cidr, first: range[0], last: range[1], count: "2", "memory-mib": "256" };
  const places = { "ssh-config": lab.sshConfig, store: await temporaryFolder() };
  const args = Object.entries({ ...options, ...places }).map(([name, value]) => `--${name}=${value}`);
  const { stdout } = await run(process.execPath, ["--import", "tsx", "examples/libvirt.ts", ...args, ...HOSTS]);
  expect(stdout).toContain("and the plan has 0 steps");
  expect(stdout).toMatch(/web-2 done: \d available, floor 1/);
  expect(stdout).toContain("destroyed 2 VMs");
  await expectOnly([]);
});
