// Patches three hypervisors one by one, on a cluster in memory: `npx tsx examples/maintenance.ts`.
import { createCluster, type Fleet, memoryStore } from "drover";
import { memoryDriver, virtualClock } from "drover/testing";

const clock = virtualClock();
const hosts = ["hv1", "hv2", "hv3"];
const lab = memoryDriver({
  hosts: hosts.map((name) => ({ name, cpus: 16, memory: "32GiB" })),
  clock,
  bootTime: "20s",
  migrationTime: "40s",
});
await using cluster = createCluster({ drivers: [lab], store: memoryStore(), clock });

const vm = { image: "debian-12.qcow2", cpus: 2, memory: "4GiB" };
const shop: Fleet = {
  name: "shop",
  vms: [{ name: "render", ...vm, placement: { host: "hv2" } }],
  groups: [{ name: "web", count: 6, vm, rollout: { minAvailable: "50%" } }],
};
await cluster.apply(shop);
lab.setMobility("render", { never: "it has a GPU passed through" });

let fewest = 6;
lab.watch(() => {
  fewest = Math.min(
    fewest,
    lab.truth().filter(({ name, state }) => name.startsWith("web") && state === "running").length,
  );
});

const { verdicts } = await cluster.drain("hv2", { dryRun: true, unmovable: "stop" });
for (const { name, verdict, to, reason } of verdicts)
  console.log(`${name}: ${verdict}${to ? ` to ${to}` : ""} (${reason})`);

// On real hosts this is where you run your upgrade and reboot, such as over SSH.
function patchAndReboot(host: string): void {
  const running = lab.truth().filter((guest) => guest.host === host && guest.state === "running");
  console.log(`rebooting ${host} with ${running.length} guests running`);
  lab.setReachable(host, false);
  clock.setTimer(120_000, () => lab.setReachable(host, true));
}

await cluster.maintain(hosts, patchAndReboot, { runId: "kernel-6.1.140", fleets: [shop], unmovable: "stop" });
// The last host is left empty.
const { steps } = await cluster.rebalance();

console.log(`rebalanced with ${steps.length} moves`);
console.log(`fewest web servers up: ${fewest}`);
console.log(`render is ${lab.truth().find(({ name }) => name === "render")?.state}`);
