import { allocationResource, type FleetInputs, fleetResource } from "drover/resource";
import { describe, expect, it } from "vitest";
import { createWorld } from "./world.js";

const fleetOf = (names: string[], image = "v1") => ({
  name: "shop",
  vms: names.map((name) => ({ name, image, cpus: 1, memory: "1GiB" })),
});

/** The stack `prod` has db and web. */
async function withProd() {
  const world = createWorld();
  const inputs: FleetInputs = { cluster: world.cluster, fleet: fleetOf(["db", "web"]) };
  const [inProd, inDev] = ["prod", "dev"].map((stack) => ({ ...world.context, stack }));
  const prod = await fleetResource.create(inputs, inProd);
  const ids = () => world.lab.truth().map(({ id }) => id);
  return { ...world, inputs, inProd, inDev, prod, ids, built: ids() };
}

describe("a fleet in a second stack", () => {
  it("names the first in its diff and its create, and neither then has changes", async () => {
    const { inputs, inProd, inDev, prod, warnings } = await withProd();
    await fleetResource.diff(undefined, inputs, inDev);
    const dev = await fleetResource.create(inputs, inDev);
    expect(warnings).toEqual(Array(2).fill(expect.stringContaining("shared with the stack prod")));
    expect((await fleetResource.diff(prod, inputs, inProd)).changes).toBe(false);
    expect((await fleetResource.diff(dev, inputs, inDev)).changes).toBe(false);
    expect((await fleetResource.read(prod, inProd))?.vms).toEqual(prod.vms);
  });

  it.each(["prod", "dev"])("keeps the VMs when %s goes, and deletes them with the other", async (first) => {
    const { inputs, inDev, prod, ids, built, context } = await withProd();
    const dev = await fleetResource.create(inputs, inDev);
    const [leaving, staying] = first === "prod" ? [prod, dev] : [dev, prod];
    await fleetResource.delete(leaving, context);
    await fleetResource.delete(leaving, context);
    expect(ids()).toEqual(built);
    await fleetResource.delete(staying, context);
    expect(ids()).toEqual([]);
  });

  it("deletes the VM that only it has, and neither drops nor rebuilds a shared one, whatever it may lose", async () => {
    const { inputs, inDev, ids, built } = await withProd();
    const allowed = { ...inputs, allowDataLoss: true };
    const dev = await fleetResource.create({ ...inputs, fleet: fleetOf(["db", "web", "extra"]) }, inDev);
    const rebuilt = fleetResource.update(dev, { ...allowed, fleet: fleetOf(["db", "web"], "v2") }, inDev);
    await expect(rebuilt).rejects.toMatchObject({ code: "not-owned" });
    await fleetResource.update(dev, { ...allowed, fleet: fleetOf(["db"]) }, inDev);
    expect(ids()).toEqual(built);
  });

  it("is refused before any write by takeOver: false, which still allows a rename within the stack", async () => {
    const { inputs, inProd, inDev, ids, built } = await withProd();
    const strict = { ...inputs, takeOver: false };
    await expect(fleetResource.diff(undefined, strict, inDev)).rejects.toThrow("belongs to the stack prod");
    const larger = { ...strict, fleet: fleetOf(["db", "extra"]) };
    await expect(fleetResource.create(larger, inDev)).rejects.toMatchObject({ code: "not-owned" });
    expect(ids()).toEqual(built);
    await fleetResource.delete(await fleetResource.create(strict, inProd), inProd);
    expect(ids()).toEqual([]);
  });

  it("lets go of a VM whose change has failed, and stays a resource until it has", async () => {
    const { lab, inputs, inDev, prod, ids, built, context } = await withProd();
    const dev = await fleetResource.create(inputs, inDev);
    const failing = (op: string) =>
      lab.intercept(async (call, next) => (call.op === op ? Promise.reject(new Error("Refused.")) : next()));
    const resized = { ...inputs, fleet: { name: "shop", vms: [{ name: "db", memory: "2GiB" }, { name: "web" }] } };
    let stop = failing("converge");
    await expect(fleetResource.update(dev, resized, inDev)).rejects.toThrow("Refused.");
    stop();
    stop = failing("writeMark");
    await expect(fleetResource.delete(dev, context)).rejects.toThrow("could not let go of db");
    stop();
    await fleetResource.delete(dev, context);
    expect(ids()).toEqual(built);
    await fleetResource.delete(prod, context);
    expect(ids()).toEqual([]);
  });

  it("owns the VMs alone once takeOver is true", async () => {
    const { inputs, inDev, prod, ids, built, context } = await withProd();
    const shared = await fleetResource.create(inputs, inDev);
    const dev = await fleetResource.update(shared, { ...inputs, takeOver: true }, inDev);
    expect((await fleetResource.read(prod, context))?.vms).toEqual({});
    expect(ids()).toEqual(built);
    await fleetResource.delete(dev, context);
    expect(ids()).toEqual([]);
  });

  it("spares the VMs of a resource that recorded no stack, which shows no diff once it has one", async () => {
    const { cluster, context, lab } = createWorld();
    const inputs = { cluster, fleet: fleetOf(["db"]) };
    const old = await fleetResource.create(inputs, context);
    expect((await fleetResource.diff(old, inputs, { ...context, stack: "prod" })).changes).toBe(false);
    await fleetResource.delete(await fleetResource.create(inputs, { ...context, stack: "dev" }), context);
    expect(lab.truth()).toHaveLength(1);
  });
});

it("frees an allocation that two stacks share only with the last of them", async () => {
  const { cluster, context, registry, warnings } = createWorld();
  const inputs = { cluster, pool: "vmid", key: "db" };
  const inDev = { ...context, stack: "dev" };
  const prod = await allocationResource.create(inputs, { ...context, stack: "prod" });
  const strict = { ...inputs, takeOver: false };
  await expect(allocationResource.diff(undefined, strict, inDev)).rejects.toMatchObject({ code: "not-owned" });
  await allocationResource.delete(await allocationResource.create(inputs, inDev), context);
  expect(warnings[0]).toContain("shared with the stack prod");
  expect(await registry.lookup("vmid", "db")).toBe(prod.value);
  await allocationResource.delete(prod, context);
  expect(await registry.lookup("vmid", "db")).toBeUndefined();
});
