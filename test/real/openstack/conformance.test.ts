import { createHash } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { openstack } from "drover/openstack";
import { driverConformance } from "drover/testing";
import { it } from "vitest";
import { isRunning } from "../../lab/openstack/client.js";
import { admin, hostPower, lab } from "./harness.js";

const [path, bytes] = [join(lab.folder, "tmp/conformance.raw"), Buffer.alloc(4096, 1)];
writeFileSync(path, bytes);
const checksum = `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

const withMetadata = (metadata: Record<string, string>) => ({ driverOptions: { openstack: { metadata } } });

// As an administrator, for the checks of migration and failover. The other files work as a plain member.
const checks = driverConformance({
  driver: () => openstack({ cloud: "lab-admin", cloudsFile: lab.cloudsFile }),
  vm: { image: "lab-image", flavor: "lab.small", networks: [{ network: "lab-net", pool: "lan" }], ...withMetadata({}) },
  pools: { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1", range: ["192.0.2.20", "192.0.2.99"] } },
  larger: { flavor: "lab.large" },
  otherImage: "lab-image-2",
  diskSize: "1GiB",
  migrates: true,
  async witness() {
    const [servers, volumes] = await Promise.all([admin.servers(), admin.volumes()]);
    return servers.map((server) => ({
      id: server.id,
      running: isRunning(server),
      memoryMiB: server.flavor.ram,
      host: server["OS-EXT-SRV-ATTR:host"],
      disks: volumes
        .filter(({ attachments, bootable }) => bootable === "false" && JSON.stringify(attachments).includes(server.id))
        .map(({ size }) => ({ sizeMiB: Number(size) * 1024 })),
    }));
  },
  holdings: {
    async "a volume that Nova deletes with the server"({ id }) {
      const volumeId = await admin.addVolume(id, "by-hand", true);
      return { exists: async () => (await admin.volumes()).some((it) => it.id === volumeId && it.status === "in-use") };
    },
  },
  handEdits: {
    async "an allowed address pair"() {
      const [{ id }] = await admin.ports();
      const port = { allowed_address_pairs: [{ ip_address: "192.0.2.252" }] };
      await admin.call("network", "PUT", `/v2.0/ports/${id}`, { port });
      return { exists: async () => JSON.stringify(await admin.ports()).includes("192.0.2.252") };
    },
  },
  settings: {
    metadata: {
      spec: withMetadata({ role: "db" }),
      isInEffect: async ({ id }) => (await admin.server(id)).metadata.role === "db",
      goesWhenUndeclared: true,
    },
  },
  impossible: {
    "more CPUs than any flavor has": { flavor: null, cpus: 64 },
    "IPv6 on a network without it": { networks: [{ network: "lab-net", ipv6: { address: "2001:db8::5/64" } }] },
  },
  capabilities: ["removal", "snapshots", "console", "images", "discovery", "failover"],
  vmFor: { failover: { rootDisk: "1GiB", driverOptions: { openstack: { bootFromVolume: true } } } },
  imageFile: { path, format: "raw", bytes: bytes.length, virtualMiB: 1, checksum },
  hostPower,
});

for (const { name, run } of checks) it(name, run);
