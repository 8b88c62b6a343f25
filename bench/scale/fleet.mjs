// One measurement in a process of its own, on a built package, so that its peak memory is Drover's alone.
// Usage: fleet.mjs DIST FLEETS GROUPS_A_FLEET VMS_A_GROUP
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

const [dist, ...shape] = process.argv.slice(2);
const [fleetCount, groupCount, count] = shape.map(Number);
const entry = (name) => import(pathToFileURL(resolve(dist, `${name}.js`)).href);
const [{ createCluster, fileStore }, { memoryDriver }] = [await entry("index"), await entry("testing")];

const total = fleetCount * groupCount * count;
const times = (length, make) => Array.from({ length }, (_, n) => make(n));
const folder = mkdtempSync(join(tmpdir(), "drover-scale-"));
const lab = memoryDriver({ hosts: times(total / 20, (n) => ({ name: `hv${n}`, cpus: 64, memory: "256GiB" })) });
const pools = { lan: { cidr: "198.18.0.0/15" } };
const vm = { image: "debian", cpus: 2, memory: "4GiB", networks: [{ network: "br0", pool: "lan" }] };
const rollout = { minAvailable: "50%", health: { tcp: { port: 22 } } };
const fleets = times(fleetCount, (f) => ({
  name: `fleet${f}`,
  groups: times(groupCount, (g) => ({ name: `f${f}g${g}`, count, vm, rollout })),
}));

async function timed(work) {
  const cluster = createCluster({ drivers: [lab], store: fileStore(folder), pools });
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  await sleep(5);
  const began = performance.now();
  const outcome = await work(cluster);
  const ms = performance.now() - began;
  await sleep(5);
  delay.disable();
  await cluster.close();
  return { ms, stallMs: delay.max / 1e6, outcome };
}

try {
  const apply = await timed(async (cluster) => {
    let steps = 0;
    for (const fleet of fleets) steps += (await cluster.apply(fleet)).steps.length;
    return steps;
  });
  const peakMB = (process.resourceUsage().maxRSS * 1024) / 1e6;
  const plans = [];
  while (plans.length < 5) plans.push(await timed(async (cluster) => (await cluster.plan(fleets[0])).steps.length));
  const status = await timed(async (cluster) => (await cluster.status?.(fleets[0]))?.filter((it) => it.healthy).length);
  const addresses = new Set(lab.truth().flatMap((it) => it.addresses)).size;
  const isHealthy = (status.outcome ?? total / fleetCount) === total / fleetCount;
  if (apply.outcome !== total || addresses !== total || !isHealthy || plans.some(({ outcome }) => outcome !== 0))
    throw new Error("The fleet was not reached.");
  const middle = (field) => plans.map((plan) => plan[field]).sort((a, b) => a - b)[2];
  const plan = { planMs: middle("ms"), stallMs: middle("stallMs") };
  console.log(JSON.stringify({ applyMs: apply.ms, applyStallMs: apply.stallMs, peakMB, ...plan, statusMs: status.ms }));
} finally {
  rmSync(folder, { recursive: true });
}
