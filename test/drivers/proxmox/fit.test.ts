import type { VmSpec } from "drover";
import { describe, expect, it } from "vitest";
import { group, lab, one } from "./support.js";

const raw = (config: Record<string, string>): Partial<VmSpec> => ({ driverOptions: { proxmox: { config } } });

describe("what could not start", () => {
  it("is refused in the plan, for a new VM and before a running one stops", async () => {
    const { pve, cluster, reach, writes } = await lab({
      cpus: 4,
      storages: { san: { type: "zfs", shared: true, content: "images" } },
    });
    const pinned = { placement: { host: "pve1" } };
    await reach(one(pinned));
    pve.cluster.node("pve2").bridges = ["vmbr0", "vmbr9"];
    const sent = writes().length;
    const impossible: [Partial<VmSpec>, RegExp][] = [
      [{ cpus: 5 }, /4 CPU threads/],
      [{ networks: [{ network: "eno1" }] }, /No node lists a bridge or VNet "eno1"/],
      [{ networks: [{ network: "vmbr9" }] }, /no bridge vmbr9/],
      [raw({ machine: "pc-q35-10.0" }), /QEMU is too old/],
      [raw({ hugepages: "2" }), /only root@pam/],
      [raw({ hostpci0: "0000:01:00.0" }), /resource mapping/],
    ];
    for (const [spec, reason] of impossible) {
      await expect(cluster.plan(one({ ...pinned, ...spec }))).rejects.toThrow(reason);
      await expect(cluster.plan(group(1, { ...pinned, ...spec }))).rejects.toThrow(reason);
    }
    await expect(cluster.plan(one({ image: "debian-13", storage: "san" }))).rejects.toThrow(/cannot hand a disk/);
    expect(writes()).toHaveLength(sent);
  });

  it("is no target for a move", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one({ cpuModel: "host" }));
    pve.move("db", "pve1");
    const target = pve.cluster.node("pve2");
    const sound = { ...target, bridges: undefined, qemu: undefined, cpu: undefined };
    const faults: [object, RegExp][] = [
      [{ cpus: 1 }, /1 CPU threads/],
      [{ bridges: ["vmbr1"] }, /no bridge vmbr0/],
      [{ qemu: 8 }, /too old for the machine type pc-i440fx-9.0/],
      [{ cpu: { model: "Older CPU", flags: "fpu" } }, /lacks sse2/],
    ];
    for (const [fault, reason] of faults) {
      Object.assign(target, sound, fault);
      await expect(cluster.migrate("shop", "db", "pve2")).rejects.toThrow(reason);
    }
    expect(pve.requests.filter(({ path, writes }) => writes && path.endsWith("/migrate"))).toEqual([]);
  });
});

describe("the driver", () => {
  it("needs no Pool.Allocate to change a VM that is in its pool already", async () => {
    const { pve, reach, writes } = await lab();
    pve.cluster.pools.add("ci");
    for (const cpulimit of [1, 2])
      await reach(one({ driverOptions: { proxmox: { pool: "ci", config: { cpulimit } } } }));
    expect([pve.guest("db").pool, writes().filter(({ path }) => path === "/pools")]).toEqual(["ci", []]);
  });

  it("asks no stranger's agent in an apply, and at most two agents of a node at once", async () => {
    const { pve, reach } = await lab({ nodes: 1 });
    pve.addGuest({ vmid: 100, name: "stranger" }).agent = "silent";
    const asked = { now: 0, most: 0, vmids: new Set<string>() };
    pve.intercept(async ({ path, params }) => {
      if (!path.includes("/agent/")) return;
      asked.vmids.add(params.vmid!);
      asked.most = Math.max(asked.most, ++asked.now);
      await new Promise((resolve) => setTimeout(resolve, 5));
      asked.now--;
    });
    await reach({ name: "web", groups: [{ ...group(4).groups![0]!, spread: "none" }] });
    expect([...asked.vmids].sort()).toEqual(["4000", "4001", "4002", "4003"]);
    expect(asked.most).toBeLessThanOrEqual(2);
  });
});
