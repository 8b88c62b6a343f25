import type { Fleet } from "drover";
import { describePlan, type FleetState, fleetResource as resource, UNKNOWN, UnfinishedError } from "drover/resource";
import { describe, expect, it } from "vitest";
import { createWorld } from "./world.js";

const shop = (vm: object = {}, count = 4): Fleet => ({
  name: "shop",
  groups: [
    {
      name: "web",
      count,
      vm: { image: "v1", cpus: 1, memory: "1GiB", networks: [{ network: "br0", pool: "lan" }], ...vm },
      rollout: { minAvailable: "50%" },
    },
  ],
});

async function created(fleet = shop()) {
  const world = createWorld();
  const inputs = { cluster: world.cluster, fleet };
  const state = await resource.create(inputs, world.context);
  const changes = async (saved = state, given = inputs) => (await resource.diff(saved, given, world.context)).changes;
  return { ...world, inputs, state, changes };
}

const pathsOf = (inputs: unknown): string[] => resource.check(inputs).map(({ path }) => path);

describe("check", () => {
  const { cluster } = createWorld();

  it("gives the faults of the cluster, the fleet and the options at once", () => {
    const wrong = { drivers: [{ type: "proxmx" }], store: {} };
    const fleet = { name: "shop", vms: [{ name: "a", memory: "4GB" }, { name: "b" }, { name: "b" }] };
    expect(pathsOf({ cluster: wrong, fleet, allowDataLoss: "a" })).toEqual([
      "cluster.drivers[0].type",
      "cluster.store",
      "allowDataLoss",
      "fleet.vms[0].memory",
      expect.stringContaining("fleet.vms[2]"),
    ]);
  });

  it.each([undefined, null, 3, { cluster }, { cluster, fleet: null }, { cluster, fleet: [] }])(
    "finds fault with inputs that hold no fleet (%#)",
    (inputs) => expect(pathsOf(inputs)).toHaveLength(1),
  );

  it("tolerates an unknown at any depth, and still finds the faults beside it", () => {
    const unknowns = [UNKNOWN, { name: UNKNOWN, vms: [{ name: UNKNOWN }, { name: UNKNOWN }] }, shop({ cpus: UNKNOWN })];
    for (const fleet of unknowns) expect(pathsOf({ cluster: UNKNOWN, fleet, allowDataLoss: [UNKNOWN] })).toEqual([]);
    expect(pathsOf({ cluster, fleet: shop({ memory: UNKNOWN, cpus: 0 }) })).toEqual(["fleet.groups[0].vm.cpus"]);
  });

  it("refuses a function, which no host could save", () => {
    const fleet = { name: "shop", rollout: { health: () => true } };
    expect(pathsOf({ cluster, fleet })).toEqual(["fleet.rollout.health"]);
  });
});

describe("diff", () => {
  it("plans a create without writing", async () => {
    const { lab, cluster, context, registry } = createWorld();
    const { changes, plan } = await resource.diff(undefined, { cluster, fleet: shop() }, context);
    expect([changes, plan?.steps.length, lab.truth(), await registry.list("lan")]).toEqual([true, 4, [], []]);
  });

  it("has no changes after a create, nor after a VM has moved", async () => {
    const { lab, state, context, changes } = await created();
    expect(JSON.parse(JSON.stringify(state))).toStrictEqual(state);
    expect(await changes()).toBe(false);
    const host = state.vms["web-1"]!.host === "a" ? "b" : "a";
    lab.move("web-1", host);
    expect(await changes()).toBe(false);
    expect((await resource.read(state, context))?.vms["web-1"]?.host).toBe(host);
  });

  it("has changes when a VM was stopped or deleted behind its back, and update puts that right", async () => {
    const { lab, state, inputs, context, changes } = await created();
    lab.setState("web-1", "stopped");
    expect(await changes()).toBe(true);
    await resource.update(state, inputs, context);
    lab.delete("web-2");
    expect(await changes()).toBe(true);
    expect(Object.keys((await resource.read(state, context))!.vms)).not.toContain("web-2");
    await resource.update(state, inputs, context);
    expect(lab.truth().map((vm) => vm.state)).toEqual(Array(4).fill("running"));
  });

  it("takes the VMs of a silent host as unknown, not as missing", async () => {
    const { lab, state, context, changes, warnings } = await created();
    lab.setReachable(state.vms["web-1"]!.host!, false);
    expect(await changes()).toBe(false);
    expect(warnings.join("\n")).toContain("web-1 is left as it is");
    expect((await resource.read(state, context))?.vms["web-1"]?.state).toBe("unknown");
    const withNewStore = { ...state, cluster: { ...state.cluster, store: { type: "memory" } } };
    expect((await resource.read(withNewStore, context))?.vms["web-1"]).toEqual({
      ...state.vms["web-1"],
      state: "unknown",
    });
  });

  it("names a silent host that has none of its VMs", async () => {
    const { lab, state, inputs, changes, warnings } = await created(shop({ placement: { host: "a" } }, 2));
    lab.setReachable("c", false);
    await changes(state, { ...inputs, fleet: shop({ placement: { host: "a" }, memory: "2GiB" }, 2) });
    expect(warnings).toEqual([expect.stringContaining("The host c does not answer")]);
  });

  it("has changes for unknown inputs without opening the cluster, which create then refuses", async () => {
    const { state, context } = await created();
    const inputs = { cluster: { drivers: [{ module: "./missing.js" }], store: { type: UNKNOWN } }, fleet: shop() };
    expect(await resource.diff(state, inputs, context)).toEqual({ changes: true, replaces: [] });
    await expect(resource.create(inputs, context)).rejects.toThrow("cluster.store.type: This value is not known yet.");
  });

  it("refuses a loss that is not allowed, and a new name for the fleet", async () => {
    const { state, inputs, context, changes } = await created();
    const smaller = { ...inputs, fleet: shop({}, 3) };
    await expect(changes(state, smaller)).rejects.toMatchObject({
      code: "data-loss",
      message: expect.stringContaining("web-4"),
    });
    expect((await resource.diff(state, { ...smaller, allowDataLoss: ["web-4"] }, context)).changes).toBe(true);
    const renamed = { ...inputs, fleet: { ...shop(), name: "store" }, allowDataLoss: true };
    await expect(changes(state, renamed)).rejects.toThrow(/fleet.name: The VMs belong to "shop"/);
    await expect(resource.update(state, renamed, context)).rejects.toThrow(/fleet.name/);
  });

  it("has changes when only what delete will need has changed", async () => {
    const { state, inputs, context } = await created();
    expect((await resource.diff(state, { ...inputs, deleteKeptDisks: true }, context)).changes).toBe(true);
  });
});

describe("a plan", () => {
  it("is described without the values that change", async () => {
    const { state, inputs, context } = await created();
    const fleet = shop({ memory: "3GiB", description: "hunter2", tags: ["hunter2"] }, 5);
    const text = describePlan((await resource.diff(state, { ...inputs, fleet }, context)).plan!);
    expect(text).toMatch(/web-1 on . {2}RESTART\n +why: a change of memory, tags, description/);
    expect(text).not.toMatch(/hunter2|GiB/);
  });

  it("binds the create, update or delete that is given it", async () => {
    const { lab, cluster, context: plain } = createWorld();
    const context = { ...plain, owner: "minted" };
    const inputs = { cluster, fleet: shop() };
    const state = await resource.create(inputs, { ...context, ...(await resource.diff(undefined, inputs, context)) });
    const { plan } = await resource.diff(state, inputs, context);
    const deletion = await resource.planDelete(state, context);
    expect([state.owner, deletion?.steps.length, lab.truth().length]).toEqual(["minted", 4, 4]);

    const larger = { cluster, fleet: shop({}, 5) };
    await expect(resource.update(state, larger, { ...context, plan })).rejects.toMatchObject({ code: "plan-changed" });
    await resource.update(state, larger, context);
    await expect(resource.delete(state, { ...context, plan: deletion })).rejects.toThrow(/web-5/);
    expect(lab.truth()).toHaveLength(5);
  });
});

describe("writes", () => {
  it("hold the floor through an update", async () => {
    const { lab, state, inputs, context } = await created();
    const running: number[] = [];
    lab.watch(() => running.push(lab.truth().filter((vm) => vm.state === "running").length));
    const next = await resource.update(state, { ...inputs, fleet: shop({ memory: "2GiB" }) }, context);
    expect([Math.min(...running), next.owner, next.vms["web-4"]?.memoryMiB]).toEqual([2, state.owner, 2048]);
  });

  it("give the state that a failed create reached, from which update finishes", async () => {
    const { lab, cluster, context } = createWorld();
    const inputs = { cluster, fleet: shop() };
    let creates = 0;
    const stop = lab.intercept(async (call, next) => {
      if (call.op === "converge" && ++creates === 4) throw new Error("The storage is full.");
      return next();
    });
    const error = await resource.create(inputs, context).catch((caught) => caught);
    stop();
    expect(error).toBeInstanceOf(UnfinishedError);
    const { state }: { state: FleetState } = error;
    expect(state.finished).toBe(false);
    expect(Object.keys(state.vms).sort()).toEqual(
      lab
        .truth()
        .map(({ name }) => name)
        .sort(),
    );
    expect((await resource.diff(state, inputs, context)).changes).toBe(true);
    expect((await resource.update(state, inputs, context)).finished).toBe(true);
    expect(lab.truth()).toHaveLength(4);
  });

  it("leave a successor's VMs and addresses alone when the old resource is deleted", async () => {
    const { lab, state, inputs, context, registry } = await created();
    const successor = await resource.create({ ...inputs, fleet: shop({}, 3) }, context);
    await resource.delete(state, context);
    expect(
      lab
        .truth()
        .map(({ id }) => id)
        .sort(),
    ).toEqual([1, 2, 3].map((n) => state.vms[`web-${n}`]!.id).sort());
    expect(await registry.list("lan")).toHaveLength(3);
    await resource.delete(successor, context);
    expect([lab.truth(), await registry.list("lan")]).toEqual([[], []]);
  });

  it("report the disks that a delete keeps", async () => {
    const { state, context, warnings } = await created(shop({ disks: [{ name: "data", size: "1GiB", keep: true }] }));
    await resource.delete(state, context);
    expect(warnings).toContainEqual(expect.stringContaining("The disk data of web-1 was kept"));
  });

  it("refuse a state that is newer or has lost its owner token", async () => {
    const { lab, state, context } = await created();
    await expect(resource.delete({ ...state, version: 2 }, context)).rejects.toMatchObject({ code: "newer-format" });
    await expect(resource.delete({ ...state, owner: "" }, context)).rejects.toMatchObject({ code: "damaged-data" });
    expect(lab.truth()).toHaveLength(4);
  });
});
