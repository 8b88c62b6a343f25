import { createCluster, DroverError, memoryStore } from "drover";
import { memoryDriver } from "drover/testing";
import { describe, expect, it } from "vitest";
import { failure, setUp, small, vmFleet, webFleet } from "../support/cluster.js";

const pathsOf = (error) => error.problems.map(({ path }) => path).sort();

describe("a bad fleet", () => {
  it("gets the faults of every stage at once, before any write", async () => {
    const { cluster, store, writes } = setUp();
    const fleet = vmFleet(
      { name: "a", flavor: "huge" },
      { name: "b", key: "a" },
      { name: "c", memroy: "1GiB" } as never,
      { name: "d", placement: { host: "bb" } },
      { name: "e", memory: "50GB", networks: [{ network: "br0", pool: "lam" }] },
      { name: "web1.example.com" },
    );
    const error = await failure(cluster.apply(fleet));
    expect(error).toBeInstanceOf(DroverError);
    expect(pathsOf(error)).toEqual([
      "vms[0].flavor",
      "vms[1].key",
      "vms[2].memroy",
      "vms[3].placement.host",
      "vms[4].memory",
      "vms[4].networks[0].pool",
    ]);
    for (const remedy of ['Did you mean "memory"?', 'Did you mean "b"?', 'Write "50GiB"', 'Did you mean "lan"?']) {
      expect(error.message).toContain(remedy);
    }
    expect([writes, await store.list("")]).toEqual([[], []]);
  });

  const cyclic: Record<string, unknown> = {};
  cyclic.self = cyclic;

  it.each([
    ["", null],
    ["name", {}],
    ["vms", { name: "x", vms: {} }],
    ["vms[0]", { name: "x", vms: ["db"] }],
    ["vms[0].cpus", vmFleet({ name: "a", cpus: 1.5 })],
    ["vms[0].memory", vmFleet({ name: "a", memory: 4096 as never })],
    ["vms[0].name", vmFleet({ name: "a\0b" })],
    ["vms[0].driver", vmFleet({ name: "a", driver: "xen" })],
    ["vms[0].driverOptions", vmFleet({ name: "a", driverOptions: { memory: cyclic } })],
    ["vms[0].formerly[0]", vmFleet({ name: "a", formerly: ["b"] }, { name: "b" })],
    ["vms[0].disks[0].size", vmFleet({ name: "a", disks: [{ name: "data" }] })],
    ["vms[0].networks[0].address", vmFleet({ name: "a", networks: [{ network: "br0", address: "192.0.2.5" }] })],
    ["groups[0].count", webFleet({ count: 1e9 })],
    ["groups", { name: "x", groups: ["a", "b"].map((name) => ({ name, count: 100_000 })) }],
    ["groups[0]", { name: "x", groups: [{ name: "web" }] }],
    ["groups[0].vm.memory", webFleet({ vm: { memory: "lots" } })],
    ["groups[0].omit[0]", webFleet({ omit: [7] })],
    ["groups[0].after", webFleet({ after: ["web"] })],
    ["groups[0].rollout.minAvailable", webFleet({ rollout: { minAvailable: "150%" } })],
    ["groups[0].rollout.health", webFleet({ rollout: { health: { tcp: { port: 22 }, via: "-oProxyCommand=x" } } })],
    [
      "groups[0].rollout.surge",
      webFleet({ rollout: { surge: 1 }, vm: { disks: [{ name: "d", size: "1GiB", keep: true }] } }),
    ],
  ])("is refused with the one path %j", async (path, fleet) => {
    const error = await failure(setUp().cluster.plan(fleet as never));
    expect([error.code, pathsOf(error)]).toEqual(["invalid-input", [path]]);
  });

  it("deletes nothing, although a VM that cannot be read is missing from it", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }));
    await failure(cluster.apply(vmFleet({ nmae: "db" } as never), { allowDataLoss: true }));
    expect(lab.truth()).toHaveLength(1);
  });
});

describe("a good fleet", () => {
  it("merges defaults, the group and the member by the one rule", async () => {
    const { cluster } = setUp();
    const { vms } = await cluster.apply({
      name: "shop",
      defaults: { ...small, tags: ["a"], disks: [{ name: "data", size: "1GiB", keep: true }] },
      groups: [
        {
          name: "web",
          vm: { cpus: 2, tags: ["b"], disks: [{ name: "log", size: "1GiB" }] },
          members: [
            { name: "one", disks: [{ name: "data", size: "5GiB" }] },
            { name: "two", disks: null, cpus: 3 },
          ],
        },
      ],
    });
    expect(vms).toMatchObject([
      { cpus: 2, tags: ["b"], disks: [{ name: "data", sizeMiB: 5120, keep: true }, { name: "log" }] },
      { cpus: 3, disks: [] },
    ]);
  });

  it("numbers members by its pattern, and omits without renumbering", async () => {
    const { steps } = await setUp().cluster.plan(
      webFleet({ count: 4, namePattern: "{group}{n:2}.lan", omit: [2, "web03.lan"] }),
    );
    expect(steps.map(({ key }) => key)).toEqual(["web01.lan", "web04.lan"]);
  });

  it.each(["a\"b'<&>$(x)\n/../é😀", "__proto__"])("may use %j for every name", async (name) => {
    const { cluster, lab } = setUp();
    const fleet = { name, groups: [{ name, members: [{ ...small, name, description: name }] }] };
    await cluster.apply(fleet);
    expect(lab.truth()).toMatchObject([{ name, key: name, fleet: name }]);
    expect((await cluster.plan(fleet)).steps).toEqual([]);
    await cluster.destroy(name);
    expect(lab.truth()).toEqual([]);
  });

  it("names a driver only where that is ambiguous", async () => {
    const other = memoryDriver({ name: "other", hosts: [{ name: "z", cpus: 4, memory: "8GiB" }] });
    const { lab, open } = setUp();
    const cluster = open({ drivers: [lab, other] });
    await expect(cluster.plan(vmFleet({ name: "db" }))).rejects.toThrow("several drivers");
    await cluster.apply(vmFleet({ name: "db", driver: "memory" }, { name: "far", placement: { host: "z" } }));
    expect([lab.truth(), other.truth()]).toMatchObject([[{ name: "db" }], [{ name: "far" }]]);
    await expect(cluster.plan(vmFleet({ name: "db", driver: "other" }))).rejects.toThrow("cannot change drivers");
  });
});

describe("a bad configuration", () => {
  it("gets all its faults at once", () => {
    const options = {
      drivers: [{}],
      pools: { lan: { cidr: "nonsense" } },
      placement: { strategy: "best" },
      timeouts: { read: 5 },
    };
    expect.assertions(1);
    try {
      createCluster(options as never);
    } catch (error) {
      expect(pathsOf(error)).toEqual(["drivers[0]", "placement.strategy", "pools.lan.cidr", "store", "timeouts.read"]);
    }
  });

  it("includes two drivers of one name", () => {
    const { lab } = setUp();
    expect(() => createCluster({ drivers: [lab, lab], store: memoryStore() })).toThrow("Two drivers");
  });
});
