import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Vm } from "drover";
import { proxmox } from "drover/proxmox";
import { driverConformance } from "drover/testing";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { materialise } from "../../lab/proxmox/config.js";
import { type StandIn, startProxmox } from "../../lab/proxmox/index.js";
import { POOLS, SSH_KEY } from "./support.js";

const folder = mkdtempSync(join(tmpdir(), "drover-image-"));
const path = join(folder, "image.raw");
writeFileSync(path, Buffer.alloc(2 ** 20, "image"));
afterAll(() => rmSync(folder, { recursive: true }));

describe.each([
  { version: "9", storage: "ceph" },
  { version: "8.4", storage: "local-lvm" },
] as const)("the conformance suite on version $version with $storage", ({ version, storage }) => {
  let pve: StandIn;
  beforeAll(async () => {
    const templates = ["debian-12", "debian-13"].map((name, index) => ({ vmid: 9000 + index, name, storage }));
    pve = await startProxmox({ version, templates, taskMs: 0 });
    pve.cluster.runProgram = (_guest, [program = "", ...args], input) => {
      const { status, stdout, stderr } = spawnSync(program, args, { input, encoding: "utf8" });
      return { exitcode: status ?? 1, stdout, stderr };
    };
  });
  afterAll(() => pve.stop());

  const rootOf = ({ id }: Vm) => pve.cluster.volume(pve.guest(id).config.scsi0!.split(",")[0]!, pve.guest(id).node)!;
  const hasSetting =
    (key: string, part: string) =>
    async ({ id }: Vm) =>
      pve.guest(id).config[key]!.includes(part);
  const addVolume =
    (slot: string) =>
    async ({ id }: Vm) => {
      pve.guest(id).config[slot] = materialise(pve.cluster, pve.guest(id), slot, `${storage}:1`);
      const volume = pve.cluster.volumes.at(-1)!;
      return { exists: async () => pve.cluster.volumes.includes(volume) };
    };
  const nic = { network: "vmbr0", pool: "lan" };

  const checks = driverConformance({
    driver: () => proxmox({ ...pve.options, vmids: [4000, 4009] }),
    pools: POOLS,
    vm: {
      image: "debian-12",
      memory: "512MiB",
      networks: [{ network: "vmbr0", pool: "lan" }],
      cloudInit: { sshKeys: [SSH_KEY] },
    },
    larger: { memory: "1GiB" },
    otherImage: "debian-13",
    diskSize: "1GiB",
    migrates: true,
    witness: async () =>
      pve.truth().flatMap(({ vmid, status, memoryMiB, node, config, boots, volumes }) => {
        const slots = Object.keys(volumes).filter((slot) => /^scsi[1-9]/.test(slot));
        const disks = slots.map((slot) => ({ sizeMiB: volumes[slot]!.bytes / 2 ** 20 }));
        return config.template
          ? []
          : [{ id: String(vmid), running: status === "running", memoryMiB, host: node, boots, disks }];
      }),
    holdings: {
      "an undeclared disk": addVolume("virtio5"),
      "a TPM": addVolume("tpmstate0"),
      async "a snapshot"({ id }) {
        pve.snapshot(id, "by-hand");
        return { exists: async () => pve.cluster.guests.get(Number(id))?.snapshots.has("by-hand") ?? false };
      },
    },
    handEdits: {
      async "an MTU"(vm) {
        pve.guest(vm.id).config.net0 += ",mtu=9000";
        return { exists: () => hasSetting("net0", "mtu=9000")(vm) };
      },
    },
    settings: {
      "a VLAN": {
        spec: { networks: [{ ...nic, vlan: 7 }] },
        isInEffect: hasSetting("net0", "tag=7"),
        goesWhenUndeclared: true,
      },
      "an IPv6 address": {
        spec: { networks: [{ ...nic, ipv6: { address: "2001:db8::5/64" } }] },
        isInEffect: hasSetting("ipconfig0", "ip6=2001:db8::5/64"),
        goesWhenUndeclared: true,
      },
    },
    impossible: {
      "more vCPUs than a node has": { cpus: 33 },
      "a link that is no bridge": { networks: [{ network: "eno1" }] },
    },
    async provokeWarning(vm) {
      const volume = Object.assign(rootOf(vm), { isStuck: true });
      const undo = async () => void pve.cluster.volumes.splice(pve.cluster.volumes.indexOf(volume), 1);
      return { text: "Could not remove disk", undo };
    },
    rootDisk: {
      write: async (vm, data) => void Object.assign(rootOf(vm), { data }),
      read: async (vm) => rootOf(vm).data ?? "",
    },
    capabilities: ["removal", "snapshots", "exec", "images", "discovery", "failover"],
    vmFor: { failover: { storage: "ceph" } },
    imageFile: { checksum: `sha256:${"0".repeat(64)}`, path, format: "raw", bytes: 2 ** 20, virtualMiB: 1 },
    hostPower: {
      // The manager waits until the check has listed the dead node's VMs, however slow the machine is.
      async off(host) {
        const members = [...pve.cluster.guests.values()].flatMap(({ ha }) => (ha ? [ha] : []));
        for (const ha of members) delete ha.recoversAfterMs;
        pve.setNodeUp(host, false);
        let listings = 0;
        const stop = pve.intercept(({ path }) => {
          if (path !== "/cluster/ha/resources" || ++listings < 2) return;
          stop();
          for (const ha of members) ha.recoversAfterMs = 10;
          pve.setNodeUp(host, false);
        });
      },
      on: async (host) => pve.setNodeUp(host, true),
    },
  });

  it.each(checks)("$name", async ({ run }) => {
    await run();
    expect([pve.violations, pve.truth(), pve.orphans()]).toEqual([[], [], []]);
  });
});
