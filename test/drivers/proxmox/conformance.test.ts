import { proxmox } from "drover/proxmox";
import { driverConformance } from "drover/testing";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { type StandIn, startProxmox } from "../../lab/proxmox/index.js";
import { POOLS, SSH_KEY } from "./support.js";

describe.each([
  { version: "9", storage: "ceph" },
  { version: "8.4", storage: "local-lvm" },
] as const)("the conformance suite on version $version with $storage", ({ version, storage }) => {
  let pve: StandIn;
  beforeAll(async () => {
    const templates = ["debian-12", "debian-13"].map((name, index) => ({ vmid: 9000 + index, name, storage }));
    pve = await startProxmox({ version, templates, taskMs: 0 });
  });
  afterAll(() => pve.stop());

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
      pve
        .truth()
        .flatMap(({ vmid, status, memoryMiB, node, config }) =>
          config.template ? [] : [{ id: String(vmid), running: status === "running", memoryMiB, host: node }],
        ),
  });

  it.each(checks)("$name", async ({ run }) => {
    await run();
    expect([pve.violations, pve.truth(), pve.orphans()]).toEqual([[], [], []]);
  });
});
