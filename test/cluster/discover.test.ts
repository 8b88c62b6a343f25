import { formatFleet } from "drover/yaml";
import { expect, it } from "vitest";
import { load } from "../embed/yaml/reading.js";
import { actions, failure, setUp, vmFleet } from "../support/cluster.js";

it("describes an estate as a short fleet whose first plan only adopts", async () => {
  const { cluster, lab, writes } = setUp();
  for (const n of [1, 2, 3]) {
    const networks = [{ network: "br0", vlan: 7 }];
    lab.add({
      name: `web${n}`,
      host: "a",
      cpus: n === 3 ? 4 : 2,
      memory: "1GiB",
      networks,
      holds: n === 1 ? ["TPM state"] : [],
    });
  }
  const { fleet, skipped, unsaid } = await cluster.discover({ name: "estate" });
  expect([writes, skipped, unsaid]).toEqual([[], [], { web1: [expect.stringContaining("TPM")] }]);
  expect(fleet).toMatchObject({ defaults: { cpus: 2, memory: "1GiB" }, vms: [{ name: "web1" }, {}, { cpus: 4 }] });
  expect(fleet.vms![0]).not.toHaveProperty("cpus");

  const loaded = await load(formatFleet(fleet));
  const { steps } = await cluster.apply(loaded);
  expect(steps).toMatchObject(Array(3).fill({ action: "adopt", downtime: "none", changes: [] }));
  expect(actions(await cluster.plan(loaded))).toEqual([]);
});

it("says which guests it leaves out, and why", async () => {
  const { cluster, lab } = setUp();
  await cluster.apply(vmFleet({ name: "db", placement: { host: "a" } }));
  for (const host of ["a", "b"]) lab.add({ name: "twin", host });
  lab.add({ name: "test-1", host: "a" });
  lab.setReachable("c", false);
  const { fleet, skipped, warnings } = await cluster.discover({
    name: "shop",
    filter: ({ name }) => !name.startsWith("test"),
  });
  expect(fleet.vms!.map(({ name }) => name)).toEqual(["twin"]);
  expect(skipped).toMatchObject([
    { name: "db", reason: 'It belongs to the fleet "shop", as "db".' },
    { name: "twin", reason: expect.stringContaining("Duplicate") },
  ]);
  expect(warnings).toEqual([expect.stringContaining("may be missing"), expect.stringContaining("has VMs already")]);
  expect(await failure(cluster.discover({} as never))).toMatchObject({ code: "invalid-input" });
});
