import { expect } from "vitest";
import { type FORMATS, output, writeProgram } from "./installs.js";

/** Loads a fleet, creates it, finds a moved VM and resizes with half up, in a process that must end by itself. */
export async function expectMainJobToRun(
  folder: string,
  format: (typeof FORMATS)[number],
  node?: string,
): Promise<void> {
  // Node 20.18 and earlier cannot require an ES module.
  const flags = ["--no-experimental-require-module"].filter(
    (it) => !node && process.allowedNodeEnvironmentFlags.has(it),
  );
  const printed = await output(folder, node ?? "node", [...flags, writeProgram(folder, "job", format)]);
  expect(JSON.parse(printed)).toEqual({
    stepsAfterMove: 0,
    fewestRunning: 3,
    sizes: Array(6).fill(4096),
    refused: "invalid-input",
  });
}
