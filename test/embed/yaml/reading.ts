import { join } from "node:path";
import { FleetFileError, type LoadFleetOptions, loadFleet } from "drover/yaml";
import { expect } from "vitest";
import type { Fleet } from "../../../src/model/fleet.js";
import { type Files, folderWith } from "../folder.js";

type Source = Files | string | Uint8Array;

const toFiles = (source: Source): Files =>
  typeof source === "string" || source instanceof Uint8Array ? { "fleet.yaml": source } : source;

/** Loads the files that lie directly in the folder. Plain text is `fleet.yaml`. */
export const load = (source: Source, options?: LoadFleetOptions): Promise<Fleet> =>
  loadFleet(folderWith(toFiles(source)), options);

/** The faults of files that must be refused, each as `file:line path: message`. */
export async function faultsOf(source: Source, options?: LoadFleetOptions): Promise<string[]> {
  const folder = folderWith(toFiles(source));
  const error = await loadFleet(folder, options).catch((caught) => caught);
  expect(error).toBeInstanceOf(FleetFileError);
  return (error as FleetFileError).problems.map(({ file, line, path, message }) =>
    `${file}:${line} ${path}: ${message}`.replaceAll(join(folder, "/"), ""),
  );
}
