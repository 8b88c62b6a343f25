// One measurement in a process of its own, on the built package, so that its peak memory is Drover's alone.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createCluster, fileStore } from "drover";
import { memoryDriver } from "drover/testing";

const count = Number(process.argv[2]);
const folder = mkdtempSync(join(tmpdir(), "drover-scale-"));
const lab = memoryDriver({
  hosts: Array.from({ length: count / 20 }, (_, n) => ({ name: `hv${n}`, cpus: 64, memory: "256GiB" })),
});
const open = () =>
  createCluster({ drivers: [lab], store: fileStore(folder), pools: { lan: { cidr: "198.18.0.0/16" } } });
const vm = { image: "debian", cpus: 2, memory: "4GiB", networks: [{ network: "br0", pool: "lan" }] };
const fleet = {
  name: "big",
  groups: [{ name: "web", count, vm, rollout: { minAvailable: "50%", health: { tcp: { port: 22 } } } }],
};

async function timed(work) {
  const cluster = open();
  const began = performance.now();
  const { steps } = await work(cluster);
  const ms = performance.now() - began;
  await cluster.close();
  return { ms, steps: steps.length };
}

try {
  const apply = await timed((cluster) => cluster.apply(fleet));
  const plan = await timed((cluster) => cluster.plan(fleet));
  const peakMB = (process.resourceUsage().maxRSS * 1024) / 1e6;
  const addresses = new Set(lab.truth().flatMap((it) => it.addresses)).size;
  if (apply.steps !== count || addresses !== count || plan.steps !== 0) throw new Error("The fleet was not reached.");
  console.log(JSON.stringify({ applyMs: apply.ms, planMs: plan.ms, peakMB }));
} finally {
  rmSync(folder, { recursive: true });
}
