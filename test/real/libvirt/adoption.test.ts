import { expect, test } from "vitest";
import {
  ABRUPT,
  allVolumes,
  answerOf,
  applyOne,
  cleanUpAfterEach,
  expectNoChanges,
  expectOnly,
  lab,
  openCluster,
  single,
} from "./harness.js";

cleanUpAfterEach();

test("a hand-made VM is refused as a namesake, adopted without a restart, and never loses its own disks", async () => {
  const address = await lab.boot("host2", "db", 100);
  const { bootId } = await answerOf(address);
  const handMade = await lab.virsh("host2", ["dumpxml", "db"]);
  const originals = await allVolumes();
  const cluster = openCluster(ABRUPT);
  await expect(cluster.apply(single())).rejects.toThrow(/already exists on host2.*adopt/s);
  expect(await lab.virsh("host2", ["dumpxml", "db"])).toBe(handMade);

  const spec = {
    adopt: true,
    image: "template.qcow2",
    rootDisk: "32MiB",
    networks: [{ network: "br0", address: `${address}/24` }],
  };
  const plan = await cluster.plan(single(spec));
  expect(plan.steps).toMatchObject([{ action: "adopt", impact: "none" }]);
  expect(plan.warnings.join()).toContain("never deletes");
  const vm = await applyOne(cluster, single(spec));
  expect(vm).toMatchObject({ id: await lab.virsh("host2", ["domuuid", "db"]), address });
  expect(await answerOf(address)).toMatchObject({ bootId });
  expect(await cluster.registry.allocate("lan", "next")).not.toBe(address);
  await expectNoChanges(openCluster(), single(spec));

  const moved = await applyOne(cluster, single({ ...spec, placement: { host: "host3" } }));
  expect(await answerOf(address)).toMatchObject({ bootId });
  await expectOnly([moved], originals);

  // The guest has a NUMA cell and spare CPUs, and a seed of its own that must give way.
  const changed = { ...spec, cpus: 2, memory: "320MiB", cloudInit: { hostname: "ledger" } };
  await applyOne(cluster, single(changed));
  expect(await answerOf(address)).toMatchObject({ hostname: "ledger", cpus: 2, boots: 2 });

  await cluster.destroy("shop");
  await expectOnly([], originals);
});
