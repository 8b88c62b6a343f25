/** One check of a conformance suite. `run` rejects if it fails. */
export interface ConformanceCheck {
  name: string;
  run(): Promise<void>;
}
