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
  return (Array.from({ length: 5 }, sample).sort((a, b) => a - b)[2] ?? Number.NaN) / calls;
}

export interface Figure {
  figure: string;
  measured: string;
  target: string;
  met: boolean;
}

export function report(figures: readonly Figure[]): void {
  console.table(figures.map(({ met, ...rest }) => ({ ...rest, result: met ? "met" : "not met" })));
  if (figures.some(({ met }) => !met)) process.exitCode = 1;
}
