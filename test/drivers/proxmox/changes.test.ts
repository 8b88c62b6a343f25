import type { Fleet, VmSpec } from "drover";
import { describe, expect, it } from "vitest";
import { group, lab, one, pathsOf, SSH_KEY, STATEFUL } from "./support.js";

describe("a new VM", () => {
  it("gets all that its spec declares, with only a token", async () => {
    const { pve, reach } = await lab();
    pve.cluster.pools.add("apps");
    Object.assign(pve.guest(9000).config, { protection: "1", tags: "template", description: "The template." });
    await reach(
      one({
        ...{ image: "9000", cpuModel: "host", firmware: "uefi", rootDisk: "4096GiB", autostart: true },
        ...{ tags: ["Z", "a"], description: "Ours. \nTwo lines.\n" },
        disks: [{ name: "data", size: "1536MiB", storage: "nfs" }],
        networks: [
          { network: "vmbr1", vlan: 20, mtu: 9000, address: "198.51.100.5/25", gateway: "198.51.100.1" },
          { network: "vmbr0", mac: "02:00:00:00:00:0a" },
          { network: "vmbr2", address: "2001:db8::5/64" },
        ],
        cloudInit: { user: "ops", sshKeys: [SSH_KEY], dns: ["192.0.2.53"], searchDomains: ["example.com"] },
        driverOptions: {
          proxmox: { pool: "apps", config: { numa: true, sockets: 2, tpmstate0: "ceph:1,version=v2.0" } },
        },
      }),
    );
    const { config, pool, status, boots } = pve.guest("db");
    expect([pool, status, boots, config.protection]).toEqual(["apps", "running", 1, undefined]);
    expect(config).toMatchObject({
      ...{ sockets: "2", cores: "1", memory: "2048", cpu: "host", bios: "ovmf", onboot: "1", tags: "a;z", numa: "1" },
      ...{ ciuser: "ops", sshkeys: encodeURIComponent(SSH_KEY), nameserver: "192.0.2.53", searchdomain: "example.com" },
      ...{ ipconfig0: "ip=198.51.100.5/25,gw=198.51.100.1", ipconfig1: "ip=dhcp", ipconfig2: "ip6=2001:db8::5/64" },
      scsi0: "ceph:base-9000-disk-0/vm-4000-disk-0,discard=on,size=4T",
      scsi1: "nfs:vm-4000-disk-0,discard=on,serial=data,size=1536M",
      net0: expect.stringMatching(/^virtio=02:[0-9A-F:]+,bridge=vmbr1,mtu=9000,tag=20$/),
      net1: "virtio=02:00:00:00:00:0A,bridge=vmbr0",
      efidisk0: expect.stringContaining("efitype=4m"),
      tpmstate0: expect.stringContaining("version=v2.0"),
    });
  });

  it.each<[string, string, Partial<VmSpec>, string, number]>([
    ["shared, by default linked", "ceph", {}, "ceph:base-9000-disk-0/vm-4000-disk-0", 0],
    ["shared, full", "ceph", { clone: "full" }, "ceph:vm-4000-disk-0", 0],
    ["shared to other shared", "ceph", { storage: "nfs" }, "nfs:vm-4000-disk-0", 0],
    ["shared to local", "ceph", { storage: "local-lvm" }, "local-lvm:vm-4000-disk-0", 1],
    ["local, by default full", "local-lvm", {}, "local-lvm:vm-4000-disk-0", 1],
    ["local to shared", "local-lvm", { storage: "ceph" }, "ceph:vm-4000-disk-0", 1],
  ])("reaches another node than its template's: %s", async (_what, storage, spec, volid, migrations) => {
    const { pve, reach, writes } = await lab({ templates: [{ vmid: 9000, name: "debian-12", storage }] });
    await reach(one({ ...spec, placement: { host: "pve3" } }));
    expect(pve.truth()).toMatchObject([{ node: "pve3", status: "running", boots: 1, volumes: { scsi0: { volid } } }]);
    expect(writes().filter(({ path }) => path.endsWith("/migrate"))).toHaveLength(migrations);
  });

  it("is cloned from its own node's template, and a linked clone stays with its local template", async () => {
    const templates = [1, 2].map((n) => ({ vmid: 9000 + n, name: "debian-12", node: `pve${n}`, storage: "local-lvm" }));
    const { reach, writes } = await lab({ templates });
    const vms = await reach(group(4, { clone: "linked" }));
    expect(vms.map(({ host }) => host).sort()).toEqual(["pve1", "pve1", "pve2", "pve2"]);
    expect(writes().filter(({ path }) => path.endsWith("/migrate"))).toEqual([]);
  });

  it("is cloned one at a time on each storage, and in parallel across storages", async () => {
    const { pve, reach } = await lab({ taskMs: 100 });
    // Holds the first copy until a second one runs beside it.
    pve.cluster.tasks.onStage = async (_task, stage) => {
      while (stage === "copy" && pve.cluster.clones.mostAtOnce < 2) await pve.cluster.tasks.sleep(500);
    };
    const vms = Array.from({ length: 14 }, (_, n) => ({ name: `web-${n}`, storage: n % 4 === 1 ? "nfs" : "ceph" }));
    expect(await reach({ name: "shop", defaults: { image: "debian-12" }, vms })).toHaveLength(14);
    expect([pve.truth().length, pve.cluster.clones]).toMatchObject([14, { collisions: 0, mostAtOnce: 2 }]);
  });

  it("outlasts another program's hold on the storage, and a task that ends with warnings", async () => {
    const { pve, reach } = await lab();
    const { clones, tasks } = pve.cluster;
    clones.storagesInUse.add("ceph");
    tasks.onStage = (task) => {
      task.warnings = 1;
      if (clones.collisions === 3) clones.storagesInUse.clear();
    };
    expect(await reach(one())).toMatchObject([{ id: "4000", state: "running" }]);
    expect(clones.collisions).toBe(3);
  });

  it("does not repeat a clone that is forbidden, and names the privilege", async () => {
    const { pve, open, writes } = await lab();
    const token = pve.addToken("weak@pve!t", { "/": ["Sys.Audit", "VM.Audit", "Datastore.Audit"] });
    await expect(open({ token }).apply(one())).rejects.toThrow(/\/vms\/9000, VM\.Clone/);
    expect(writes()).toHaveLength(1);
  });

  it("shows the address that its agent reports for its MAC, and says what it saw until then", async () => {
    const { pve, cluster, reach } = await lab();
    const [vm] = await reach(one());
    const docker = { name: "docker0", mac: "02:42:00:00:00:01", addresses: ["172.17.0.1"] };
    pve.guest("db").agent = [docker, { name: "eth0", mac: vm!.macs[0]!, addresses: ["fe80::1", "198.51.100.7"] }];
    expect(await cluster.vms()).toMatchObject([{ addresses: ["198.51.100.7"] }]);
    pve.guest("db").agent = "silent";
    await expect(cluster.apply(one({ cpus: 4, waitForAddress: "1s" }))).rejects.toThrow(/guest agent is not running/);
  });
});

describe("input that Proxmox cannot take", () => {
  it("is refused all at once, before any write", async () => {
    const { cluster, writes } = await lab();
    const vms = [
      { name: "web_1" },
      { name: "a" },
      { name: "a" },
      { name: "b", memroy: "1GiB" },
      { name: "c", placement: { host: "pve9" } },
    ];
    const error = await cluster
      .apply({ name: "shop", defaults: { image: "debian-12" }, vms } as Fleet)
      .catch((thrown) => thrown);
    expect(pathsOf(error)).toEqual(["vms[0].name", "vms[2].name", "vms[3].memroy", "vms[4].placement.host"]);
    expect(writes()).toEqual([]);
  });

  it.each<[string, Partial<VmSpec>, RegExp]>([
    ["memory", { memory: "50GB" }, /ambiguous/],
    ["image", { image: "debain-12" }, /Did you mean "debian-12"/],
    ["storage", { storage: "local" }, /No storage "local" for disk images/],
    ["clone", { clone: "linked", storage: "nfs" }, /linked clone/],
    ["rootDisk", { rootDisk: "1GiB" }, /cannot shrink/],
    ["tags", { tags: ["env=prod"] }, /no Proxmox tag/],
    ["id", { id: 99 }, /from 100/],
    ["flavor", { flavor: "m1" }, /no flavors/],
    ["description", { description: "<!-- drover:{} -->" }, /must not contain/],
    ["cloudInit.userData", { cloudInit: { userData: "#cloud-config" } }, /snippets\.user/],
    ["cloudInit.hostname", { cloudInit: { hostname: "other" } }, /VM's name/],
    ["driverOptions.proxmox.pool", { driverOptions: { proxmox: { pool: "nope" } } }, /No resource pool/],
    [
      "driverOptions.proxmox.config.net0",
      { driverOptions: { proxmox: { config: { net0: "e1000" } } } },
      /Use `networks`/,
    ],
    [
      "driverOptions.proxmox.snippets.user",
      { driverOptions: { proxmox: { snippets: { user: "local:snippets/a" } } } },
      /not shared/,
    ],
    [
      "driverOptions.proxmox.snippets.user",
      { driverOptions: { proxmox: { snippets: { user: "nfs:snippets/a" } } } },
      /not listed/,
    ],
  ])("is refused at plan time: %s", async (path, spec, message) => {
    const { cluster } = await lab({ nodes: 2 });
    const problems = [{ path: `vms[0].${path}`, message: expect.stringMatching(message) }];
    await expect(cluster.plan(one(spec))).rejects.toMatchObject({ problems });
  });

  it("gets a warning if a storage has too little room", async () => {
    const { cluster } = await lab({
      storages: { small: { type: "lvm", shared: true, content: "images", sizeGiB: 5 } },
    });
    expect(JSON.stringify((await cluster.plan(group(2, { storage: "small" }))).warnings)).toMatch(
      /adds 6GiB.*5GiB free/,
    );
  });
});

describe("a change", () => {
  const base = { ...STATEFUL, networks: [{ network: "vmbr0" }] };

  it.each<[string, Partial<VmSpec>, string, Record<string, unknown>]>([
    ["tags and autostart", { tags: ["b"], autostart: true }, "none", { tags: "b", onboot: "1" }],
    [
      "a raw key that needs no restart",
      { driverOptions: { proxmox: { config: { cpulimit: 1 } } } },
      "live",
      { cpulimit: "1" },
    ],
    ["a VLAN", { networks: [{ network: "vmbr1", vlan: 7 }] }, "live", { net0: expect.stringContaining("vmbr1,tag=7") }],
    ["a larger root disk", { rootDisk: "8GiB" }, "live", { scsi0: expect.stringContaining("size=8G") }],
    [
      "a new disk",
      { disks: [...base.disks, { name: "log", size: "1GiB" }] },
      "live",
      { scsi3: expect.stringContaining("serial=log") },
    ],
    [
      "a removed disk",
      { disks: base.disks.slice(0, 1) },
      "data-loss",
      { scsi1: expect.stringContaining("serial=data") },
    ],
    ["memory and CPUs", { memory: "4GiB", cpus: 3 }, "restart", { memory: "4096", cores: "3" }],
    ["firmware", { firmware: "uefi" }, "restart", { bios: "ovmf", efidisk0: expect.any(String) }],
    ["SSH keys", { cloudInit: { user: "dev", sshKeys: [] } }, "restart", { ciuser: "dev" }],
    [
      "a new interface",
      { networks: [...base.networks, { network: "vmbr2", pool: "lan" }] },
      "restart",
      { ipconfig1: "ip=192.0.2.100/24,gw=192.0.2.1" },
    ],
    ["a raw key", { driverOptions: { proxmox: { config: { machine: "q35" } } } }, "restart", { machine: "q35" }],
  ])("costs what the plan says: %s", async (_what, change, impact, config) => {
    const { pve, cluster, reach } = await lab();
    const [before] = await reach(one(base));
    const fleet = one({ ...base, ...change });
    expect((await cluster.plan(fleet)).steps).toMatchObject([{ action: "update", impact }]);
    const [after] = await reach(fleet, impact === "data-loss");
    expect(pve.guest("db")).toMatchObject({ status: "running", boots: impact === "restart" ? 2 : 1, config });
    expect([pve.guest("db").pending, after!.macs[0]]).toEqual([{}, before!.macs[0]]);
    expect(pve.cluster.volumes.filter(({ owner }) => owner === 4000)).toHaveLength(
      2 + after!.disks.length + Number("firmware" in change),
    );
  });

  it("leaves alone what was added by hand and not declared", async () => {
    const { pve, reach } = await lab();
    await reach(one(base));
    const { config } = pve.guest("db");
    const volume = pve.cluster.allocate("ceph:vm-4000-disk-9", "pve1", 4000, 2 ** 30);
    const byHand = {
      net5: "e1000=BC:24:11:00:00:01,bridge=vmbr2",
      scsi9: `${volume.volid},serial=mine,size=1G`,
      tags: "mine",
    };
    Object.assign(config, byHand, { net0: `${config.net0},firewall=1` });
    await reach(
      one({ ...base, memory: "4GiB", networks: [{ network: "vmbr1" }], disks: base.disks.slice(0, 1) }),
      true,
    );
    expect(config).toMatchObject({ ...byHand, net0: expect.stringContaining("bridge=vmbr1,firewall=1") });
  });

  it("withdraws a size that was saved by hand, without a restart", async () => {
    const { pve, reach } = await lab();
    await reach(one());
    pve.guest("db").pending = { memory: "8192", vga: "qxl" };
    await reach(one());
    expect([pve.guest("db").pending, pve.guest("db").boots]).toEqual([{ vga: "qxl" }, 1]);
  });

  it("still shows the restart after the runner died between the write and the restart", async () => {
    const { pve, cluster, open, reach, crashAt } = await lab();
    await reach(one());
    await expect(cluster.apply(one({ memory: "4GiB" }), { signal: crashAt("/shutdown") })).rejects.toThrow();
    expect(pve.guest("db")).toMatchObject({ config: { memory: "2048" }, pending: { memory: "4096" } });

    const next = open();
    expect(await next.vms()).toMatchObject([{ memoryMiB: 2048 }]);
    expect((await next.plan(one({ memory: "4GiB" }))).steps).toMatchObject([{ impact: "restart" }]);
    await reach(one({ memory: "4GiB" }), false, next);
    expect(pve.truth()).toMatchObject([{ memoryMiB: 4096, boots: 2, status: "running" }]);
  });

  it("turns a hot-unplug that fails into a restart of the next plan, never of this one", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one(base));
    pve.guest("db").refusesUnplug = true;
    const fleet = one({ ...base, disks: base.disks.slice(0, 1) });
    await expect(cluster.apply(fleet, { allowDataLoss: true })).rejects.toThrow(/restart is pending/);
    expect(pve.guest("db").boots).toBe(1);
    expect((await cluster.plan(fleet)).steps).toMatchObject([{ downtime: "restart" }]);
    await reach(fleet, true);
    expect(Object.keys(pve.truth()[0]!.volumes).sort()).toEqual(["ide2", "scsi0", "scsi1"]);
  });

  it("calls off the pending removal of a disk that is declared again", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one(base));
    const { volumes } = pve.truth()[0]!;
    pve.guest("db").refusesUnplug = true;
    await expect(
      cluster.apply(one({ ...base, disks: base.disks.slice(0, 1) }), { allowDataLoss: true }),
    ).rejects.toThrow();
    await reach(one(base));
    expect([pve.truth()[0]!.volumes, pve.guest("db").pendingDelete.size]).toEqual([volumes, 0]);
  });

  it("leaves no trace of a change that the spec takes back after a crash", async () => {
    const { pve, cluster, reach, crashAt } = await lab();
    await reach(one(base));
    const { config } = pve.truth()[0]!;
    const changed = one({ ...base, cpus: 8, cpuModel: "host", cloudInit: { ...base.cloudInit, user: "dev" } });
    await expect(cluster.apply(changed, { signal: crashAt("/shutdown") })).rejects.toThrow();
    await reach(one(base));
    expect(pve.guest("db").config).toEqual({ ...config, description: expect.any(String) });
  });

  it("restarts a group within its floor, HA members too", async () => {
    const { pve, reach } = await lab();
    const sized = (memory: string): Fleet => ({
      name: "web",
      groups: [{ ...group(4, { memory }).groups![0]!, rollout: { minAvailable: "50%" } }],
    });
    await reach(sized("1GiB"));
    for (const name of ["web-1", "web-2"]) pve.guest(name).ha = { delayMs: 10_000 };
    let fewest = 4;
    pve.watch(() => (fewest = Math.min(fewest, pve.truth().filter(({ status }) => status === "running").length)));
    await reach(sized("2GiB"));
    expect(fewest).toBeGreaterThanOrEqual(2);
    expect(pve.truth()).toMatchObject(Array(4).fill({ memoryMiB: 2048, boots: 2, status: "running" }));
  });

  it("cuts the power of a guest that ignores the shutdown only if that is allowed", async () => {
    const { pve, cluster, open, reach } = await lab();
    await reach(one());
    pve.guest("db").ignoresShutdown = true;
    await expect(cluster.apply(one({ cpus: 4 }))).rejects.toThrow(/still runs.*forceStop/);
    expect(pve.truth()).toMatchObject([{ status: "running", boots: 1 }]);
    await reach(one({ cpus: 4 }), false, open({ forceStop: true }));
    expect(pve.truth()).toMatchObject([{ status: "running", boots: 2, cpus: 4 }]);
  });

  it.each(["paused", "io-error", "stopped"])("brings a VM that is %s back to running", async (status) => {
    const { pve, reach } = await lab();
    await reach(one());
    pve.guest("db").status = status;
    await reach(one());
    expect(pve.guest("db")).toMatchObject({ status: "running", boots: status === "paused" ? 1 : 2 });
  });

  it("moves the VM to another resource pool", async () => {
    const { pve, reach } = await lab({}, { pool: "a" });
    pve.cluster.pools.add("a").add("b");
    await reach(one());
    expect(pve.guest("db").pool).toBe("a");
    await reach(one({ driverOptions: { proxmox: { pool: "b" } } }));
    expect(pve.guest("db")).toMatchObject({ pool: "b", boots: 1 });
  });
});
