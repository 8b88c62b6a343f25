// N+1 and maintenance in waves, against Ganeti's hcheck and hroller (Debian: ganeti-htools). Times are CPU times.
import { checkResilience, planMaintenance, type Snapshot, type Wave } from "drover/placement";
import { installPackages } from "../test/lab/install.js";
import { skewedCluster } from "./ganeti/generate.js";
import { hcheck, hrollerWaves } from "./ganeti/htools.js";
import { cpuMs, medianCpuMs } from "./measure.js";
import { type Figure, report } from "./report.js";

const SEEDS = Array.from({ length: 20 }, (_, index) => index + 1);
const spread = "require";

function assertSafe(cluster: Snapshot): void {
  const { verdict, reason } = checkResilience(cluster, { spread });
  if (verdict !== "safe") throw new Error(`The cluster should be safe, but ${reason}.`);
}

function checking(): Figure[] {
  const [small, large] = [skewedCluster(50, 1000, 1), skewedCluster(1000, 20_000, 1)];
  const peer = hcheck(small);
  if (peer.failing !== 0) throw new Error("hcheck does not find the cluster safe.");
  const ours = medianCpuMs(20, () => assertSafe(small));
  const ratio = peer.cpuMs / ours;
  return [
    {
      figure: "50 hosts, 1,000 VMs: speed ÷ hcheck's",
      measured: `${ratio.toFixed(0)} (${ours.toFixed(1)} ms against ${peer.cpuMs.toFixed(0)} ms)`,
      target: "≥ 500",
      met: ratio >= 500,
    },
    { figure: "1,000 hosts, 20,000 VMs", measured: `${cpuMs(() => assertSafe(large)).toFixed(0)} ms` },
  ];
}

/** Replays the waves apart from the planner. */
function assertSound({ hosts, vms }: Snapshot, waves: readonly Wave[]): void {
  const hostOf = new Map(vms.map(({ name, host }) => [name, host]));
  const on = (host: string) => vms.filter(({ name }) => hostOf.get(name) === host);
  for (const wave of waves) {
    for (const { name, to } of wave.moves) {
      hostOf.set(name, to);
      const [there, host] = [on(to), hosts.find((it) => it.name === to)];
      const groups = there.flatMap(({ group }) => group ?? []);
      const isOverfull = (["cpus", "memoryMiB"] as const).some(
        (resource) => there.reduce((sum, vm) => sum + vm[resource], 0) > (host?.[resource] ?? 0),
      );
      if (isOverfull || new Set(groups).size < groups.length) throw new Error(`The move of ${name} breaks a rule.`);
    }
    if (wave.hosts.some((host) => on(host).length > 0)) throw new Error("A wave leaves a VM on its hosts.");
  }
  if (new Set(waves.flatMap((wave) => wave.hosts)).size < hosts.length) throw new Error("A host is in no wave.");
}

function maintaining(load: number, allowance: number): Figure[] {
  const runs = SEEDS.map((seed) => {
    const cluster = skewedCluster(20, 200, seed, load);
    let waves: Wave[] = [];
    const ms = cpuMs(() => {
      waves = planMaintenance(cluster, { spread }).waves;
    });
    assertSound(cluster, waves);
    const movesEach = waves.flatMap(({ moves }) => moves).length / cluster.vms.length;
    return { seed, hroller: hrollerWaves(cluster), waves: waves.length, movesEach, ms: Math.round(ms) };
  });
  console.table(runs);
  const extra = Math.max(...runs.map(({ waves, hroller }) => waves - hroller));
  const moves = Math.max(...runs.map(({ movesEach }) => movesEach));
  const at = `20 hosts, 200 VMs, ${100 * load}% load (worst seed)`;
  return [
    {
      figure: `${at}: waves beyond hroller's`,
      measured: String(extra),
      target: `≤ ${allowance}`,
      met: extra <= allowance,
    },
    { figure: `${at}: moves for each VM`, measured: moves.toFixed(3), target: "≤ 1.25", met: moves <= 1.25 },
  ];
}

await installPackages(["ganeti-htools"]);
report([...checking(), ...maintaining(0.6, 0), ...maintaining(0.8, 1)]);
