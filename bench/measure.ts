export const median = (values: readonly number[]): number =>
  values.toSorted((a, b) => a - b)[values.length >> 1] ?? Number.NaN;

export async function wallMs(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The median of `times` measurements, taken one after another. */
export async function medianOf(times: number, measure: () => Promise<number>): Promise<number> {
  const all: number[] = [];
  while (all.length < times) all.push(await measure());
  return median(all);
}

/** The CPU time of the whole process, the collector's and the compiler's threads included. */
export function cpuMs(work: () => void): number {
  const start = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(start);
  return (user + system) / 1000;
}

/** The median CPU time of one call, over five samples of `calls` calls each. */
export function medianCpuMs(calls: number, work: () => void): number {
  const sample = (): number =>
    cpuMs(() => {
      for (let call = 0; call < calls; call++) work();
    });
  return median(Array.from({ length: 5 }, sample)) / calls;
}
