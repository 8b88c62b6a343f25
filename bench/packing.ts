// Usage: npx tsx bench/packing.ts FOLDER
// Each JSON file in the folder is a snapshot of identical empty hosts and VMs without hosts, with `bestKnown` besides.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { type Effort, place, type Resources, type Snapshot } from "drover/placement";
import { cpuMs } from "./measure.js";
import { report } from "./report.js";

type Instance = Snapshot & { bestKnown: number };

const RESOURCES = ["cpus", "memoryMiB", "diskGiB"] as const;

function take(room: Resources, vm: Resources): boolean {
  if (RESOURCES.some((resource) => vm[resource] > room[resource])) return false;
  for (const resource of RESOURCES) room[resource] -= vm[resource];
  return true;
}

/** The peer. A VM's size is the sum of its three shares of a host. */
function firstFitDecreasing({ hosts, vms }: Instance): number {
  const rooms = hosts.map((host) => ({ ...host }));
  // Rounded, so that sizes which are equal stay in the order of the file.
  const sizeOf = (vm: Resources): number =>
    Math.round(1e9 * RESOURCES.reduce((sum, resource) => sum + vm[resource] / (hosts[0]?.[resource] ?? 1), 0));
  return new Set(vms.toSorted((a, b) => sizeOf(b) - sizeOf(a)).map((vm) => rooms.find((room) => take(room, vm)))).size;
}

function pack(instance: Instance, effort: Effort): { hosts: number; ms: number } {
  let hostOf = new Map<string, string>();
  const ms = cpuMs(() => {
    hostOf = new Map(place(instance, { strategy: "pack", effort }).assignments.map(({ name, host }) => [name, host]));
  });
  const rooms = new Map(instance.hosts.map((host) => [host.name, { ...host }]));
  for (const vm of instance.vms) {
    const room = rooms.get(hostOf.get(vm.name) ?? "");
    if (!room || !take(room, vm)) throw new Error(`${vm.name} is unplaced, or overfills its host.`);
  }
  return { hosts: new Set(hostOf.values()).size, ms };
}

const [folder] = process.argv.slice(2);
const files = folder ? readdirSync(folder).filter((file) => file.endsWith(".json")) : [];
if (!folder || files.length === 0) throw new Error("Give the folder of the instances: npx tsx bench/packing.ts FOLDER");

const rows = files.sort().map((file) => {
  const instance: Instance = JSON.parse(readFileSync(join(folder, file), "utf8"));
  const { hosts: thorough, ms } = pack(instance, "thorough");
  return {
    file,
    best: instance.bestKnown,
    ffd: firstFitDecreasing(instance),
    quick: pack(instance, "quick").hosts,
    thorough,
    ms: Math.round(ms),
  };
});
console.table(rows);

const excess = (method: "ffd" | "quick" | "thorough"): number =>
  (100 * rows.reduce((sum, row) => sum + row[method] / row.best - 1, 0)) / rows.length;
const slowest = Math.max(...rows.map((row) => row.ms));
report([
  {
    figure: "quick: mean excess over the best known",
    measured: `${excess("quick").toFixed(2)}%`,
    target: `≤ first-fit decreasing (${excess("ffd").toFixed(2)}%) on each`,
    met: rows.every((row) => row.quick <= row.ffd),
  },
  {
    figure: "thorough: mean excess over the best known",
    measured: `${excess("thorough").toFixed(2)}%`,
    target: "≤ 1%",
    met: excess("thorough") <= 1,
  },
  {
    figure: "thorough: CPU time of the slowest",
    measured: `${slowest} ms`,
    target: "about 1 s (≤ 1,500 ms)",
    met: slowest <= 1500,
  },
]);
