// The same six servers as main.tf, as a user's program: fleet.ts plan|apply FLAVOR SPREAD
import { createCluster, type Fleet, fileStore, type Spread } from "drover";
import { openstack } from "drover/openstack";

const [command, flavor, spread] = process.argv.slice(2);
const fleet: Fleet = {
  name: "bench",
  groups: [
    {
      name: "node",
      count: 6,
      vm: { image: "lab-image", flavor, networks: [{ network: "lab-net" }] },
      spread: spread as Spread,
      rollout: { minAvailable: "50%", health: async (vm) => vm.state === "running" },
    },
  ],
};

const cluster = createCluster({ drivers: [openstack({ cloud: "lab" })], store: fileStore("store") });
try {
  if (command === "apply") await cluster.apply(fleet);
  else {
    const { steps, blocked } = await cluster.plan(fleet);
    // As `terraform plan -detailed-exitcode` does.
    if (steps.length + blocked.length > 0) process.exitCode = 2;
  }
} finally {
  await cluster.close();
}
