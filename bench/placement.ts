// Rebalancing and placing against Ganeti's hbal and hspace (Debian: ganeti-htools). Times are CPU times.
import { type Move, place, planRebalance, type Snapshot } from "drover/placement";
import { installPackages } from "../test/lab/install.js";
import { emptyCluster, skewedCluster } from "./ganeti/generate.js";
import { hbal, hspaceRate } from "./ganeti/htools.js";
import { cpuMs, medianCpuMs } from "./measure.js";
import { type Figure, report } from "./report.js";

const SEEDS = Array.from({ length: 20 }, (_, index) => index + 1);
const spread = "require";

/** The standard deviation of memory use plus that of CPU use after `moves`, in points, worked out apart from the planner. */
function spreadAfter({ hosts, vms }: Snapshot, moves: readonly Move[]): number {
  const moved = new Map(moves.map(({ name, to }) => [name, to]));
  const deviation = (resource: "cpus" | "memoryMiB"): number => {
    const shares = hosts.map(
      (host) =>
        vms.reduce((sum, vm) => sum + ((moved.get(vm.name) ?? vm.host) === host.name ? vm[resource] : 0), 0) /
        host[resource],
    );
    if (shares.some((share) => share > 1)) throw new Error("A plan overfilled a host.");
    const mean = shares.reduce((sum, share) => sum + share) / shares.length;
    return 100 * Math.sqrt(shares.reduce((sum, share) => sum + (share - mean) ** 2, 0) / shares.length);
  };
  return deviation("cpus") + deviation("memoryMiB");
}

function rebalancing(): Figure[] {
  const runs = SEEDS.map((seed) => {
    const cluster = skewedCluster(20, 200, seed);
    const peer = hbal(cluster);
    const ours = (maxMoves: number): Move[] => planRebalance(cluster, { spread, maxMoves }).moves;
    const ratioAt = (count: number): number =>
      spreadAfter(cluster, ours(count)) / spreadAfter(cluster, peer.moves.slice(0, count));
    const thorough = spreadAfter(cluster, planRebalance(cluster, { spread, effort: "thorough" }).moves);
    return {
      seed,
      "hbal moves": peer.moves.length,
      "hbal ms": peer.cpuMs,
      "our ms": medianCpuMs(10, () => ours(peer.moves.length)),
      "same moves": Math.max(...[5, 10, peer.moves.length].map(ratioAt)),
      thorough: thorough / spreadAfter(cluster, peer.moves),
      "thorough, hbal -g 0": thorough / spreadAfter(cluster, hbal(cluster, ["-g", "0"]).moves),
    };
  });
  console.table(
    runs.map((run) => Object.fromEntries(Object.entries(run).map(([key, value]) => [key, Number(value.toFixed(3))]))),
  );
  const speed = Math.min(...runs.map((run) => run["hbal ms"] / run["our ms"]));
  const same = Math.max(...runs.map((run) => run["same moves"]));
  const thorough = Math.max(...runs.map((run) => run.thorough));
  return [
    {
      figure: "20 hosts, 200 VMs: speed ÷ hbal's (worst seed)",
      measured: speed.toFixed(0),
      target: "≥ 100",
      met: speed >= 100,
    },
    {
      figure: "spread ÷ hbal's, same moves (worst seed)",
      measured: same.toFixed(3),
      target: "≤ 1",
      // Where both make the same moves, the sums may differ in their last digit.
      met: same <= 1 + 1e-9,
    },
    {
      figure: "thorough: final spread ÷ hbal's (worst seed)",
      measured: thorough.toFixed(2),
      target: "≤ 0.6",
      met: thorough <= 0.6,
    },
  ];
}

function largeRebalancing(): Figure[] {
  const cluster = skewedCluster(100, 2000, 1);
  return (["quick", "thorough"] as const).map((effort) => {
    let moves: Move[] = [];
    const ms = cpuMs(() => {
      moves = planRebalance(cluster, { spread, effort }).moves;
    });
    const outcome = `${moves.length} moves, spread ${spreadAfter(cluster, []).toFixed(1)} → ${spreadAfter(cluster, moves).toFixed(1)}`;
    return {
      figure: `100 hosts, 2,000 VMs, ${effort}`,
      measured: `${(ms / 1000).toFixed(2)} s, ${outcome}`,
      target: "< 10 s",
      met: ms < 10_000,
    };
  });
}

function placeAll(cluster: Snapshot): void {
  if (place(cluster, { spread }).unplaced.length > 0) throw new Error("A VM was left unplaced.");
}

function placing(): Figure {
  const cluster = skewedCluster(100, 1000, 1);
  const peer = hspaceRate(cluster, 200);
  const added = Array.from({ length: 400 }, (_, index) => ({
    name: `new${index}`,
    cpus: 2,
    memoryMiB: 4096,
    diskGiB: 20,
  }));
  const grown = { hosts: cluster.hosts, vms: [...cluster.vms, ...added] };
  // Unlike hspace's, our time includes checking and loading the cluster.
  const ours = (1000 * added.length) / medianCpuMs(100, () => placeAll(grown));
  const measured = `${(ours / peer).toFixed(0)} (${ours.toFixed(0)}/s against ${peer.toFixed(0)}/s)`;
  return { figure: "placing on 100 hosts: rate ÷ hspace's", measured, target: "≥ 1000", met: ours / peer >= 1000 };
}

function scaling(): Figure {
  const [small, large] = [emptyCluster(1000, 20_000), emptyCluster(10_000, 200_000)];
  const smallMs = medianCpuMs(10, () => placeAll(small));
  const largeMs = medianCpuMs(1, () => placeAll(large));
  const measured = `${(largeMs / smallMs).toFixed(1)} (${smallMs.toFixed(0)} ms → ${largeMs.toFixed(0)} ms)`;
  return {
    figure: "cost of 10,000 × 200,000 ÷ 1,000 × 20,000",
    measured,
    target: "≤ 20",
    met: largeMs / smallMs <= 20,
  };
}

await installPackages(["ganeti-htools"]);
report([...rebalancing(), ...largeRebalancing(), placing(), scaling()]);
