import { openstack } from "drover/openstack";
import { driverConformance } from "drover/testing";
import { it } from "vitest";
import { isRunning } from "../../lab/openstack/client.js";
import { admin, lab } from "./harness.js";

// As an administrator, for the check of migration. The other files work as a plain member.
const checks = driverConformance({
  driver: () => openstack({ cloud: "lab-admin", cloudsFile: lab.cloudsFile }),
  vm: { image: "lab-image", flavor: "lab.small", networks: [{ network: "lab-net", pool: "lan" }] },
  pools: { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1", range: ["192.0.2.20", "192.0.2.99"] } },
  larger: { flavor: "lab.large" },
  otherImage: "lab-image-2",
  diskSize: "1GiB",
  migrates: true,
  witness: async () =>
    (await admin.servers()).map((server) => ({
      id: server.id,
      running: isRunning(server),
      memoryMiB: server.flavor.ram,
      host: server["OS-EXT-SRV-ATTR:host"],
    })),
});

for (const { name, run } of checks) it(name, run);
