import type { Fleet, VmSpec } from "drover";
import { describe, expect, it } from "vitest";
import { start } from "../../lab/proxmox/runtime.js";
import { group, lab, one, STATEFUL } from "./support.js";

describe("a new image", () => {
  it.each(["ceph", "local-lvm"])(
    "swaps only the root disk, on %s and away from the template's node",
    async (storage) => {
      const { pve, cluster, reach } = await lab();
      const spec = { ...STATEFUL, storage, rootDisk: "8GiB", placement: { host: "pve2" } };
      const [before] = await reach(one(spec));
      const { scsi0, ...others } = pve.truth()[0]!.volumes;
      const fleet = one({ ...spec, image: "debian-13" });

      expect((await cluster.plan(fleet)).steps).toMatchObject([
        { action: "replace", impact: "data-loss", loses: ["root disk"] },
      ]);
      await expect(cluster.apply(fleet)).rejects.toMatchObject({ code: "data-loss" });
      expect(pve.truth()[0]!.volumes.scsi0).toEqual(scsi0);

      expect(await reach(fleet, true)).toEqual([{ ...before, image: "debian-13" }]);
      const root = expect.objectContaining({ origin: "debian-13", bytes: 8 * 2 ** 30 });
      expect(pve.truth().map(({ volumes }) => volumes)).toEqual([{ ...others, scsi0: root }]);
    },
  );

  it("needs only one spare VMID for a whole group, and says so if there is none", async () => {
    const { pve, open, reach } = await lab({}, { vmids: [4000, 4003] });
    const all = (image: string): Fleet => ({
      name: "web",
      groups: [{ ...group(3, { image }).groups![0]!, rollout: { maxUnavailable: 3 } }],
    });
    await reach(all("debian-12"));
    await expect(open({ vmids: [4000, 4002] }).plan(all("debian-13"))).rejects.toThrow(/has 0 free/);
    await reach(all("debian-13"), true);
    expect(pve.truth().map(({ volumes }) => volumes.scsi0?.origin)).toEqual(Array(3).fill("debian-13"));
  });

  /** An unhealthy guest uses up its time at once, and a healthy one has plenty. */
  function gated(
    clock: { skip(ms: number): void },
    spec: Partial<VmSpec>,
    isHealthy: () => boolean,
    onFailure: "revert" | "stop",
  ): Fleet {
    function health(): boolean {
      if (!isHealthy()) clock.skip(3_600_000);
      return isHealthy();
    }
    return { ...one({ ...STATEFUL, ...spec }), rollout: { health, healthTimeout: "2h", onFailure } };
  }

  it.each<[string, Partial<VmSpec>]>([
    ["image", { image: "debian-13", memory: "4GiB" }],
    ["size", { memory: "4GiB", cloudInit: { ...STATEFUL.cloudInit, user: "dev" } }],
  ])("is reverted if the health gate fails, as is a new size: %s", async (_what, change) => {
    const { pve, clock, cluster, reach } = await lab();
    await reach(one(STATEFUL));
    const { volumes, config } = pve.truth()[0]!;
    const health = (): boolean => pve.guest("db").config.memory === "2048";
    await expect(cluster.apply(gated(clock, change, health, "revert"), { allowDataLoss: true })).rejects.toThrow();
    expect(pve.truth()).toEqual([
      expect.objectContaining({ status: "running", volumes, config: { ...config, description: expect.any(String) } }),
    ]);
    expect([(await cluster.plan(one(STATEFUL))).steps, pve.orphans()]).toEqual([[], []]);
  });

  it("keeps the last good root disk through a second bad image, and returns to it", async () => {
    const { pve, clock, cluster, reach } = await lab();
    pve.addTemplate({ vmid: 9002, name: "debian-14" });
    await reach(one(STATEFUL));
    const { volumes } = pve.truth()[0]!;
    const health = (): boolean => pve.truth()[0]?.volumes.scsi0?.origin === "debian-12";
    await expect(
      cluster.apply(gated(clock, { image: "debian-13" }, health, "stop"), { allowDataLoss: true }),
    ).rejects.toThrow();
    expect(pve.truth()[0]!.volumes).toMatchObject({ scsi0: { origin: "debian-13" }, unused0: volumes.scsi0 });
    await expect(
      cluster.apply(gated(clock, { image: "debian-14" }, health, "revert"), { allowDataLoss: true }),
    ).rejects.toThrow();
    expect([pve.truth().map((vm) => vm.volumes), pve.orphans()]).toEqual([[volumes], []]);
  });

  it("is given up cleanly if the spec goes back after a crash halfway", async () => {
    const { pve, cluster, reach, crashAt } = await lab();
    await reach(one(STATEFUL));
    const { volumes } = pve.truth()[0]!;
    for (const point of ["/move_disk", "/shutdown"]) {
      const options = { allowDataLoss: true, signal: crashAt(point) };
      await expect(cluster.apply(one({ ...STATEFUL, image: "debian-13" }), options)).rejects.toThrow();
      await reach(one(STATEFUL));
      expect(pve.truth().map((vm) => [vm.status, vm.volumes])).toEqual([["running", volumes]]);
    }
  });

  it("is not needed for a VM whose template has been deleted", async () => {
    const { pve, reach } = await lab();
    await reach(one({ clone: "full" }));
    pve.destroy(9000);
    expect(await reach(one({ clone: "full", cpus: 4 }))).toMatchObject([{ cpus: 4 }]);
  });
});

describe("a deletion", () => {
  it("leaves kept disks in a holder that cannot start, and a new VM is built around them without the store", async () => {
    const { pve, cluster, open, reach } = await lab();
    const spec = {
      ...STATEFUL,
      storage: "local-lvm",
      firmware: "uefi",
      autostart: true,
      placement: { host: "pve2" },
    } as const;
    await reach(one(spec));
    const data = pve.truth()[0]!.volumes.scsi1;

    expect((await cluster.destroy("shop")).keptDisks).toMatchObject([{ id: data!.volid }]);
    expect([pve.truth().map(({ volumes }) => volumes), pve.orphans()]).toEqual([[{ scsi1: data }], []]);
    expect(() => start(pve.cluster, pve.guest(4000))).toThrow(/template/);
    expect(await cluster.vms()).toEqual([]);

    const again = one({ ...spec, image: "debian-13", placement: null });
    expect(await reach(again, false, open())).toMatchObject([{ id: "4000", host: "pve2", state: "running" }]);
    expect(pve.truth()).toMatchObject([
      { volumes: { scsi0: { origin: "debian-13" }, scsi1: data, efidisk0: {}, ide2: {} } },
    ]);
    expect(pve.guest(4000).config).toMatchObject({ boot: "order=scsi0", onboot: "1", net0: expect.any(String) });
  });

  it("takes an HA member out of HA", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.guest("db").ha = { delayMs: 10_000 };
    await cluster.destroy("shop");
    expect([pve.truth(), pve.orphans()]).toEqual([[], []]);
  });

  it("honours Proxmox's protection flag before it stops anything", async () => {
    const { pve, cluster, reach } = await lab();
    await reach(one());
    pve.guest("db").config.protection = "1";
    await expect(cluster.plan(one({ image: "debian-13" }))).rejects.toThrow(/protection flag/);
    await expect(cluster.destroy("shop")).rejects.toThrow(/protection flag/);
    expect(pve.truth()).toMatchObject([{ status: "running", boots: 1 }]);
  });

  it("removes the scratch copy of a VM that was deleted by hand halfway through a replacement", async () => {
    const { pve, cluster, reach, crashAt } = await lab();
    await reach(one());
    const signal = crashAt("/move_disk");
    await expect(cluster.apply(one({ image: "debian-13" }), { allowDataLoss: true, signal })).rejects.toThrow();
    pve.destroy("db");
    pve.cluster.publish();
    expect(pve.truth()).toHaveLength(1);
    await cluster.destroy("shop");
    expect([pve.truth(), pve.orphans()]).toEqual([[], []]);
  });
});
