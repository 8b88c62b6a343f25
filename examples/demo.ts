// The whole job on a cluster in memory: `npm run demo`.
import { createCluster, type Fleet, formatCluster, formatPlan, memoryStore, reportProgress } from "drover";
import { memoryDriver } from "drover/testing";

const lab = memoryDriver({
  hosts: ["hv1", "hv2", "hv3"].map((name) => ({ name, cpus: 16, memory: "32GiB" })),
  bootTime: ({ name }) => `${300 + 70 * Number(name.at(-1))}ms`,
  stopTime: "150ms",
  migrationTime: "500ms",
});
await using cluster = createCluster({
  drivers: [lab],
  store: memoryStore(),
  pools: { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1", range: ["192.0.2.100", "192.0.2.199"] } },
});
reportProgress(cluster, { stream: process.stdout });

const shop = (memory: string): Fleet => ({
  name: "shop",
  groups: [
    {
      name: "web",
      count: 6,
      vm: { image: "debian-12.qcow2", cpus: 2, memory, networks: [{ network: "br0", pool: "lan" }] },
      rollout: { minAvailable: "50%", health: { http: { port: 80 } }, healthInterval: "50ms" },
    },
  ],
});
const heading = (text: string): void => console.log(`\n── ${text}\n`);
const draw = async (): Promise<void> => console.log(`\n${formatCluster(await cluster.hosts(), await cluster.vms())}`);

heading("Create six web servers");
const plan = await cluster.plan(shop("4GiB"));
console.log(`${formatPlan(plan)}\n`);
await cluster.apply(shop("4GiB"), { plan });
await draw();

heading("Someone migrates web-1 by hand");
lab.move("web-1", "hv3");
console.log(formatPlan(await cluster.plan(shop("4GiB"))));
await draw();

heading("Double the memory, with half of them up");
let fewest = Number.POSITIVE_INFINITY;
const stopWatching = lab.watch(() => {
  fewest = Math.min(fewest, lab.truth().filter(({ healthy }) => healthy).length);
});
console.log(`${formatPlan(await cluster.plan(shop("8GiB")))}\n`);
await cluster.apply(shop("8GiB"));
stopWatching();
await draw();
console.log(`\nFewest answering at any moment: ${fewest} of 6`);

heading("Destroy");
await cluster.destroy("shop");
console.log(`\nVMs left: ${lab.truth().length}`);
