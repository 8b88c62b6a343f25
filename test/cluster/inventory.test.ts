import { describe, expect, it } from "vitest";
import { failure, setUp, vmFleet } from "../support/cluster.js";

it("guests lists other people's too, and managed VMs that cannot be seen", async () => {
  const { cluster, lab } = setUp();
  await cluster.apply(vmFleet({ name: "db", placement: { host: "a" } }, { name: "far", placement: { host: "c" } }));
  lab.add({ name: "nas", host: "b", networks: [{ network: "br0", address: "203.0.113.9" }] });
  lab.clone("db", "twin");
  lab.setReachable("c", false);
  const guests = await cluster.guests();
  expect(guests.map(({ name, fleet, key, state }) => [name, fleet, key, state]).sort()).toEqual([
    ["db", "shop", "db", "running"],
    ["far", "shop", "far", "unknown"],
    ["nas", null, null, "running"],
    ["twin", null, null, expect.any(String)],
  ]);
  expect(guests.find(({ name }) => name === "nas")).toMatchObject({ host: "b", address: "203.0.113.9" });
});

describe("kept disks", () => {
  const disks = ["data", "logs"].map((name) => ({ name, size: "1GiB", keep: true }));
  async function start() {
    const world = setUp();
    await world.cluster.apply(vmFleet({ name: "db", disks }, { name: "live", disks }));
    await world.cluster.apply(vmFleet({ name: "live", disks }), { allowDataLoss: true });
    world.writes.length = 0;
    return world;
  }

  it("are listed with their fleets, and deleted one at a time", async () => {
    const { cluster, lab } = await start();
    expect(await cluster.keptDisks()).toMatchObject(
      disks.map(({ name }) => ({ fleet: "shop", key: "db", name, sizeMiB: 1024 })),
    );
    expect(await cluster.keptDisks({ fleet: "other" })).toEqual([]);
    expect((await cluster.deleteKeptDisk("shop", "db", "logs")).steps[0].loses).toEqual(["disk logs"]);
    expect(lab.keptDisks().map(({ name }) => name)).toEqual(["data"]);
    await cluster.deleteKeptDisk("shop", "db", "data");
    expect([lab.keptDisks(), await cluster.keptDisks(), lab.truth()[0].disks.length]).toEqual([[], [], 2]);
  });

  it.each([
    ["not-found", "db", "dta", {}],
    ["not-found", "bd", "data", {}],
    ["conflict", "live", "data", {}],
    [undefined, "db", "data", { dryRun: true }],
  ])("a call that ends with %s for %s's %s writes nothing", async (code, key, disk, options) => {
    const { cluster, writes } = await start();
    const ending = await cluster.deleteKeptDisk("shop", key, disk, options).catch((error) => error);
    expect([ending.code, writes]).toEqual([code, []]);
  });

  it("that may be on a silent host are not taken for absent", async () => {
    const { cluster, lab } = await start();
    lab.setReachable((await cluster.keptDisks())[0].host!, false);
    expect((await failure(cluster.deleteKeptDisk("shop", "db", "data"))).code).toBe("blocked");
  });
});
