import * as z from "zod/mini";
import { check, fields } from "../../base/schema.js";
import { noteOrigin } from "../../model/origin.js";
import type { ClusterConfig } from "../resource/config.js";
import { coerce } from "./coerce.js";
import { describePosition, type FilePosition, FleetFileError, reading, refuse } from "./faults.js";
import { readText } from "./files.js";
import { locate } from "./locate.js";
import { parseDocuments } from "./parse.js";

/** What `drover.yaml` holds. */
export interface ConfigFile {
  /** The drivers, store and pools, as `openCluster` takes them. */
  cluster: ClusterConfig;
  /** One entry for each fleet: a file, a folder, or a list of those. Paths are relative to this file. */
  fleets: (string | string[])[];
}

const path = z.string().check(z.minLength(1));

const configFileSchema = fields({
  $schema: z.optional(z.string()),
  cluster: z.looseObject({}),
  fleets: z.nullish(
    z.array(z.union([path, z.array(path).check(z.minLength(1))], { error: "Expected a path, or a list of paths." })),
  ),
});

// The reader keeps `1.0` as text until a field is known to want a number. No other setting takes a fraction.
const fractions = z.object({
  placement: z.object({ overcommit: z.record(z.string(), z.number()), reserve: z.object({ cpus: z.number() }) }),
});

/**
 * Reads the command's configuration, so that a program can share it. `openCluster` checks its `cluster`, and names the
 * file and line of each fault. Paths stay as they are written.
 *
 * @example
 * ```ts
 * import { openCluster } from "drover/resource";
 * import { loadConfig } from "drover/yaml";
 *
 * const cluster = await openCluster((await loadConfig("drover.yaml")).cluster);
 * ```
 */
export function loadConfig(file: string): Promise<ConfigFile> {
  return reading("The configuration", async () => {
    const [document, second] = parseDocuments(await readText(file), file, 'Expected "cluster" and "fleets".');
    if (!document) refuse({ file, line: 0 }, 'It is empty. Give it "cluster" and "fleets".');
    if (second) refuse(second, "This is a second document. Keep one in this file.");
    const find = (path: string): FilePosition => locate({ value: document.value, layers: [document] }, path);
    const known = Object.entries(document.value).filter(([field]) => !field.startsWith("x-"));
    const { value, problems } = check(configFileSchema, Object.fromEntries(known));
    const cluster = coerce(fractions, value?.cluster, "cluster", problems) as ClusterConfig;
    if (problems.length > 0) throw new FleetFileError(problems.map((it) => ({ ...it, ...find(it.path) })));
    noteOrigin(cluster, { locate: (path) => describePosition(find(`cluster.${path}`)), warnings: [] });
    return { cluster, fleets: value?.fleets ?? [] };
  });
}
