import { execFileSync } from "node:child_process";
import { median } from "./measure.js";
import { type Figure, report } from "./report.js";
import { buildBoth } from "./scale/builds.js";

const STARTS = 40;

const node = (...args: string[]): string => execFileSync(process.execPath, args, { encoding: "utf8" });

type Measures = Record<"applyMs" | "applyStallMs" | "peakMB" | "planMs" | "stallMs" | "statusMs", number>;

const measureFleets = (dist: string, fleets: number, groups: number, vms: number): Measures =>
  JSON.parse(node("bench/scale/fleet.mjs", dist, ...[fleets, groups, vms].map(String)));

function measureStart(format: "module" | "commonjs", load: string): Figure {
  const time = (code: string): number => {
    const began = performance.now();
    node(`--input-type=${format}`, "-e", code);
    return performance.now() - began;
  };
  const pairs = Array.from({ length: STARTS }, () => [time(";"), time(load)] as const);
  const [bare, loaded] = [median(pairs.map(([ms]) => ms)), median(pairs.map(([, ms]) => ms))];
  const measured = `+${Math.round((loaded / bare - 1) * 100)}% (${bare.toFixed(1)} to ${loaded.toFixed(1)} ms)`;
  return { figure: `start-up with ${load}`, measured, target: "at most +100%", met: loaded <= 2 * bare };
}

const { ours, release } = buildBoth();
const [small, large] = [measureFleets(ours, 1, 100, 10), measureFleets(ours, 1, 1000, 10)];
const released = measureFleets(release, 1, 1000, 10);

const growth = (figure: string, from: number, to: number): Figure => ({
  figure: `${figure}, 1,000 to 10,000 VMs`,
  measured: `${(to / from).toFixed(1)}× (${Math.round(from)} to ${Math.round(to)} ms)`,
  target: "at most 15×",
  met: to <= 15 * from,
});
const againstRelease = (figure: string, measure: keyof Measures, limit?: number): Figure => ({
  figure: `${figure}, 10,000 VMs in 1,000 groups`,
  measured: `${(large[measure] / released[measure]).toFixed(2)}× (${Math.round(large[measure])} against ${Math.round(released[measure])})`,
  ...(limit && { target: `at most ${limit}× the release`, met: large[measure] <= limit * released[measure] }),
});
const shape = (figure: string, { applyMs, peakMB, planMs }: Measures): Figure => ({
  figure,
  measured: `first apply ${Math.round(applyMs)} ms, peak ${Math.round(peakMB)} MB, empty plan ${Math.round(planMs)} ms`,
});

report([
  againstRelease("empty plan (ms)", "planMs", 0.5),
  againstRelease("longest stall in that plan (ms)", "stallMs", 0.25),
  againstRelease("peak memory of the first apply (MB)", "peakMB", 0.8),
  againstRelease("first apply (ms)", "applyMs"),
  againstRelease("longest stall in that apply (ms)", "applyStallMs"),
  shape("10,000 VMs in one group", measureFleets(ours, 1, 1, 10_000)),
  shape("10,000 VMs in 100 fleets of 10 groups", measureFleets(ours, 100, 10, 10)),
  growth("first apply", small.applyMs, large.applyMs),
  growth("empty plan", small.planMs, large.planMs),
  { figure: "status of 1,000 VMs", measured: `${Math.round(small.statusMs)} ms` },
  measureStart("module", 'import "drover"'),
  measureStart("commonjs", 'require("drover")'),
]);
