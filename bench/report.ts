/** A row of a benchmark's table. A figure with no target has no `met`. */
export interface Figure {
  figure: string;
  measured: string;
  target?: string;
  met?: boolean;
}

/** Prints the figures. A missed target fails the process. */
export function report(figures: readonly Figure[]): void {
  for (const { figure, measured, target, met } of figures) {
    console.log(`${figure}: ${measured}${target ? `  [${target}: ${met ? "met" : "NOT MET"}]` : ""}`);
  }
  if (figures.some(({ met }) => met === false)) process.exitCode = 1;
}
