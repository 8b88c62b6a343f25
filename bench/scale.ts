import { execFileSync } from "node:child_process";
import { median } from "./measure.js";
import { type Figure, report } from "./report.js";

const STARTS = 40;

const node = (...args: string[]): string => execFileSync(process.execPath, args, { encoding: "utf8" });

function measureFleet(count: number): { applyMs: number; planMs: number; peakMB: number } {
  const runs = [1, 2, 3].map(() => JSON.parse(node("bench/scale/fleet.mjs", String(count))));
  return {
    applyMs: median(runs.map(({ applyMs }) => applyMs)),
    planMs: median(runs.map(({ planMs }) => planMs)),
    peakMB: Math.max(...runs.map(({ peakMB }) => peakMB)),
  };
}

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

execFileSync("npm", ["run", "build"], { stdio: "ignore" });
const [small, large] = [measureFleet(1000), measureFleet(10_000)];
const growth = (figure: string, from: number, to: number): Figure => ({
  figure: `${figure}, 1,000 to 10,000 VMs`,
  measured: `${(to / from).toFixed(1)}× (${Math.round(from)} to ${Math.round(to)} ms)`,
  target: "at most 15×",
  met: to <= 15 * from,
});
report([
  growth("first apply", small.applyMs, large.applyMs),
  growth("empty plan", small.planMs, large.planMs),
  {
    figure: "peak memory, 10,000 VMs",
    measured: `${Math.round(large.peakMB)} MB`,
    target: "under 400 MB",
    met: large.peakMB < 400,
  },
  measureStart("module", 'import "drover"'),
  measureStart("commonjs", 'require("drover")'),
]);
