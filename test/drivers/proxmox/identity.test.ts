import { memoryStore } from "drover";
import { describe, expect, it } from "vitest";
import { Killed } from "../../lab/proxmox/index.js";
import { group, lab, one, STATEFUL } from "./support.js";

const CLONE = "POST /nodes/{node}/qemu/{vmid}/clone";

describe("VMIDs", () => {
  it("gives two runners with one store 40 distinct ids, though an outsider takes one just before its clone", async () => {
    const { pve, store, open, writes } = await lab();
    let outsider: number | undefined;
    pve.intercept(({ route, params }) => {
      if (route !== CLONE || params.name !== "a-3" || outsider) return;
      outsider = pve.addGuest({ vmid: Number(params.newid), name: "outsider", node: "pve2" }).vmid;
    });
    const run = () => Promise.all(["a", "b"].map((name) => open({}, { store }).apply(group(20, {}, name))));
    const idsOf = (results: Awaited<ReturnType<typeof run>>) =>
      results.flatMap(({ vms }) => vms.map(({ name, id }) => [name, id]));

    const ids = idsOf(await run());
    const ours = pve.truth().filter(({ vmid }) => vmid !== outsider);
    expect(ours.map(({ name, vmid }) => [name, String(vmid)]).sort()).toEqual([...ids].sort());
    expect(ours).toHaveLength(40);
    expect(pve.guest(outsider!)).toMatchObject({ status: "running", boots: 1, config: { name: "outsider" } });
    expect(writes().filter(({ params }) => params.vmid === String(outsider))).toEqual([]);
    expect(idsOf(await run())).toEqual(ids);
  });

  it("lets runners that share no store race for the same ids, each losing to the other's clone", async () => {
    const { pve, open } = await lab({ taskMs: 200 });
    const results = await Promise.all(["a", "b"].map((name) => open().apply(group(4, {}, name))));
    const claimed = results.flatMap(({ vms }) => vms.map(({ name, id }) => [name, Number(id), "running", 1]));
    expect(
      pve
        .truth()
        .map(({ name, vmid, status, boots }) => [name, vmid, status, boots])
        .sort(),
    ).toEqual(claimed.sort());
    expect([claimed.length, pve.orphans()]).toEqual([8, []]);
  });

  it.each([
    ["a VM on the template's node", { node: "pve1" }],
    ["a container", { type: "lxc" }],
  ] as const)("takes the next id after losing one to %s", async (_what, winner) => {
    const { pve, reach } = await lab();
    const stop = pve.intercept(({ route }) => {
      if (route !== CLONE) return;
      pve.addGuest({ vmid: 4000, name: "winner", ...winner });
      stop();
    });
    expect(await reach(one())).toMatchObject([{ id: "4001" }]);
    expect(pve.guest(4000).config.name).toBe("winner");
  });

  it("does not move a VM that declares its id to another", async () => {
    const { pve, cluster, reach } = await lab();
    const stop = pve.intercept(({ route }) => void (route === CLONE && pve.addGuest({ vmid: 777, name: "winner" })));
    await expect(cluster.apply(one({ id: 777 }))).rejects.toThrow(/VMID 777 was taken/);
    stop();
    expect(await reach(one({ id: 778 }))).toMatchObject([{ id: "778" }]);
  });

  it("uses the datacenter's range, skips hidden guests, and refuses a plan that the range cannot hold", async () => {
    const { pve, open } = await lab({ nextId: { lower: 500, upper: 503 } }, { vmids: undefined, pool: "apps" });
    pve.cluster.pools.add("apps");
    pve.addGuest({ vmid: 500, name: "hidden" });
    const acl = { "/": ["Sys.Audit"], "/pool/apps": ["*"], "/vms/9000": ["*"], "/storage": ["*"], "/sdn": ["*"] };
    const cluster = open({ token: pve.addToken("apps@pve!t", acl) });
    expect((await cluster.apply(group(2))).vms.map(({ id }) => id)).toEqual(["501", "502"]);
    await expect(cluster.plan(group(4))).rejects.toThrow(/range 500 to 502/);
    await cluster.destroy("web");
    expect(pve.truth().map(({ name }) => name)).toEqual(["hidden"]);
  });

  it("treats a reused VMID as a stranger, and brings the VM back under a new one with its address", async () => {
    const { pve, cluster, reach, writes } = await lab();
    const fleet = one({ networks: STATEFUL.networks });
    const [before] = await reach(fleet);
    pve.destroy("db");
    pve.addGuest({ vmid: 4000, name: "db" });
    pve.requests.length = 0;

    expect((await cluster.plan(fleet)).steps).toMatchObject([{ action: "create", key: "db" }]);
    expect(await reach(fleet, true)).toMatchObject([{ id: "4001", address: before!.address }]);
    await cluster.destroy(fleet);
    expect(writes().filter(({ params }) => params.vmid === "4000")).toEqual([]);
    expect(pve.truth()).toMatchObject([{ vmid: 4000, status: "running" }]);
  });

  it.each(["status/stop", "config"])(
    "leaves alone a stranger that takes the VMID just after a request to %s",
    async (path) => {
      const { pve, cluster, reach } = await lab();
      await reach(one());
      let isArmed = false;
      const stop = pve.intercept(async (request) => {
        if (isArmed) {
          stop();
          await pve.idle();
          const { node } = pve.guest(4000);
          pve.destroy(4000);
          pve.addGuest({ vmid: 4000, name: "stranger", node, running: false });
        }
        isArmed = request.writes && request.path.endsWith(path);
      });
      await cluster.destroy("shop").catch(() => {});
      expect(pve.truth()).toMatchObject([{ vmid: 4000, name: "stranger" }]);
      expect(pve.guest(4000).config.description).toBeUndefined();
    },
  );

  it("cannot write to a VM that changes hands between the read and the write", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    const stop = pve.intercept(({ writes }) => {
      if (!writes) return;
      stop();
      pve.destroy(4000);
      pve.addGuest({ vmid: 4000, name: "stranger" });
    });
    await expect(cluster.apply(one({ tags: ["ours"] }))).rejects.toThrow(/left alone/);
    expect(pve.guest(4000).config).not.toHaveProperty("description");
    expect(pve.guest(4000).config).not.toHaveProperty("tags");
  });

  it("takes a hand-made clone, which carries a copy of the mark, for a stranger", async () => {
    const { pve, open, reach } = await lab();
    await reach(one());
    pve.addGuest({ vmid: 150, name: "db", config: { description: pve.guest(4000).config.description! } });
    const cluster = open();
    expect((await cluster.plan(one())).steps).toEqual([]);
    await cluster.destroy("shop");
    expect(pve.truth()).toMatchObject([{ vmid: 150, status: "running" }]);
  });

  it("makes no second VM beside the stub of a clone that was killed, and says how to clear it", async () => {
    const { pve, cluster, reach } = await lab();
    pve.cluster.tasks.onStage = (_task, stage) => {
      if (stage === "copy") throw new Killed();
    };
    await expect(cluster.apply(one())).rejects.toThrow(/qm unlock 4000/);
    pve.cluster.tasks.onStage = undefined;
    expect(await cluster.plan(one())).toMatchObject({ steps: [], blocked: [{ key: "db" }] });
    pve.destroy(4000);
    expect(await reach(one())).toMatchObject([{ id: "4000" }]);
  });
});

describe("renames", () => {
  it("renames in place under the same key or a new one, and warns about SSH host keys", async () => {
    const { pve, cluster, reach } = await lab();
    const [vm] = await reach(one(STATEFUL));
    const { volumes, instanceId } = { ...pve.truth()[0]!, ...pve.guest("db") };

    const renamed = one({ ...STATEFUL, name: "pg.example.com", key: "db" });
    const plan = await cluster.plan(renamed);
    expect(plan.steps).toMatchObject([{ action: "update", impact: "none" }]);
    expect(JSON.stringify(plan)).toContain("renew its SSH host keys");
    await reach(renamed);
    const moved = one({ ...STATEFUL, name: "postgres", formerly: ["db"] });
    expect(await reach(moved)).toMatchObject([{ key: "postgres", id: vm!.id, address: vm!.address, macs: vm!.macs }]);
    expect(pve.truth()).toMatchObject([{ name: "postgres", boots: 1, volumes }]);

    await cluster.restart(moved);
    expect(pve.guest("postgres").instanceId).not.toBe(instanceId);
  });

  it("has no warning where a user snippet keeps the name out of cloud-init's instance", async () => {
    const { pve, cluster, reach } = await lab();
    pve.cluster.files.add("nfs:snippets/db.yaml");
    const driverOptions = { proxmox: { snippets: { user: "nfs:snippets/db.yaml" } } };
    await reach(one({ driverOptions }));
    expect(JSON.stringify(await cluster.plan(one({ driverOptions, name: "pg", key: "db" })))).not.toContain(
      "host keys",
    );
  });

  it("finds a VM that was renamed by hand, and keeps the user's text around the mark", async () => {
    const { pve, open, reach } = await lab();
    await reach(one());
    const { config } = pve.guest("db");
    Object.assign(config, { name: "by-hand", description: `# Notes: größe\n\n${config.description}\nCall first.` });
    expect(await reach(one(), false, open())).toMatchObject([{ id: "4000", name: "db" }]);
    expect(config.description).toMatch(/^# Notes: größe\nCall first\.\n\n<!-- drover:.* -->$/);
  });

  it("leaves a VM with a damaged mark alone, and makes no second one", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    const { config } = pve.guest("db");
    config.description = config.description!.replace('"generation"', '"generatio"');
    expect(await cluster.plan(one())).toMatchObject({ steps: [], blocked: [{ key: "db" }] });
  });
});

describe("adoption", () => {
  it("takes the address of a DHCP guest from its agent", async () => {
    const { pve, cluster, reach } = await lab();
    const guest = pve.addGuest({ vmid: 200, name: "db", config: { cores: "2", memory: "2048" } });
    guest.agent = [{ name: "eth0", mac: guest.config.net0!.slice(7, 24), addresses: ["192.0.2.120"] }];
    const fleet = one({ adopt: true, networks: STATEFUL.networks });
    expect((await cluster.plan(fleet)).steps).toMatchObject([{ action: "adopt", impact: "none" }]);
    expect([await reach(fleet), guest.boots]).toMatchObject([[{ id: "200", address: "192.0.2.120" }], 1]);
  });

  it("takes over a hand-made VM with no restart, reserves its address, and needs no store afterwards", async () => {
    const { pve, cluster, open, reach } = await lab();
    const config = {
      cores: "2",
      memory: "2048",
      ide2: "ceph:cloudinit",
      ipconfig0: "ip=192.0.2.100/24",
      description: "Mine.",
    };
    pve.addGuest({ vmid: 4000, name: "db", node: "pve2", config });
    const { volumes } = pve.truth()[0]!;
    const fleet = one({ adopt: true, networks: STATEFUL.networks });

    expect((await cluster.plan(fleet)).steps).toMatchObject([{ action: "adopt", impact: "none" }]);
    expect(await reach(fleet)).toMatchObject([{ id: "4000", host: "pve2", address: "192.0.2.100" }]);
    expect(pve.truth()).toMatchObject([
      { boots: 1, volumes, config: { description: expect.stringMatching(/^Mine\./) } },
    ]);

    const fresh = open({}, { store: memoryStore() });
    expect((await fresh.plan(fleet)).steps).toEqual([]);
    expect(await reach(group(1, { networks: STATEFUL.networks }), false, fresh)).toMatchObject([
      { id: "4001", address: "192.0.2.101" },
    ]);
  });
});
