import { fileURLToPath } from "node:url";
import * as z from "zod/mini";
import { messageOf } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { callback, fields, parse } from "../../base/schema.js";
import { listed, printable } from "../../base/text.js";
import type { Fleet, VmSpec } from "../../model/fleet.js";
import { assemble, distinct, isFleet, type Part } from "./assemble.js";
import { type BaseFinder, Library, type MergedDocument } from "./bases.js";
import { collecting, type FilePosition, type FileProblem, FleetFileError, refuse } from "./faults.js";
import { filesInSubfolders, listFiles } from "./files.js";
import { withoutFileFields } from "./kinds.js";

type Awaitable<T> = T | Promise<T>;

/** How {@link loadFleet} reads files. `Document` is the shape of a format of your own. */
export interface LoadFleetOptions<Document = Record<string, unknown>> {
  /** The fleet's name. It is required where the files hold only VMs, and otherwise overrides theirs. */
  name?: string;
  /** A document's base files, relative to its own. By default, its field `base`. It is asked about base files too. */
  base?: (document: Document, position: FilePosition) => Awaitable<string | readonly string[] | null | undefined>;
  /** Turns a document, merged over its bases, into VMs or a fleet. `undefined` leaves the document out. */
  map?: (document: Document, position: FilePosition) => Awaitable<VmSpec | VmSpec[] | Fleet | null | undefined>;
  /** Told of files in subfolders that are not read. A plan of the loaded fleet has the same warnings. */
  onWarning?: (message: string) => void;
}

type Mapper = (document: Record<string, unknown>, position: FilePosition) => unknown;

const callSchema = z.object({
  paths: z.array(z.string().check(z.minLength(1))).check(z.minLength(1)),
  options: fields({
    name: z.optional(z.string()),
    base: z.optional(callback<BaseFinder>()),
    map: z.optional(callback<Mapper>()),
    onWarning: z.optional(callback<(message: string) => void>()),
  }),
});

async function toParts(source: MergedDocument, map: Mapper): Promise<Part[]> {
  let mapped: unknown;
  try {
    // Documents share what they inherit, and the callback may change its argument.
    mapped = await map(structuredClone(source.value), { file: source.file, line: source.line });
  } catch (error) {
    refuse(source, `The map callback failed: ${messageOf(error)}`);
  }
  return [mapped ?? []]
    .flat()
    .map((value) => (isPlainObject(value) ? { value, source } : refuse(source, "The map callback must give objects.")));
}

async function readAll(paths: string[], library: Library, problems: FileProblem[]): Promise<MergedDocument[]> {
  const seen = new Set<string>();
  const documents: MergedDocument[] = [];
  const readFile = async (file: string): Promise<void> => {
    const name = await library.identify(file);
    if (seen.has(name)) return;
    seen.add(name);
    for (const document of await library.documents(file)) {
      await collecting(problems, async () => documents.push(await library.merged(document)));
    }
  };
  for (const path of paths) {
    const files = await collecting(problems, () => listFiles(path));
    for (const file of files ?? []) await collecting(problems, () => readFile(file));
  }
  return documents;
}

/** A VM whose file is not read looks as if it had left the fleet. */
async function warnOfUnread(paths: string[], library: Library): Promise<string[]> {
  const unread = new Set<string>();
  for (const path of paths) {
    for (const file of await filesInSubfolders(path)) if (!(await library.hasRead(file))) unread.add(file);
  }
  const advice = "If they belong to the fleet, name their folder too.";
  return unread.size === 0 ? [] : [printable(`Files in subfolders are not read: ${listed([...unread])}. ${advice}`)];
}

/**
 * Reads a fleet from YAML or JSON: one file, or files, folders and `---` documents with a VM or group each. It rejects with a
 * {@link FleetFileError} that gives the file, line and path of each fault.
 *
 * @example
 * ```ts
 * import { loadFleet } from "drover/yaml";
 *
 * const fleet = await loadFleet("vms", { name: "homelab" });
 * ```
 */
export async function loadFleet<Document = Record<string, unknown>>(
  paths: string | URL | readonly (string | URL)[],
  options: LoadFleetOptions<Document> = {},
): Promise<Fleet> {
  const given = [paths].flat().map((path) => (path instanceof URL ? fileURLToPath(path) : path));
  const call = parse(callSchema, { paths: given, options }, "The call to loadFleet");
  const { name, base = (document) => document.base, map = withoutFileFields } = call.options;
  const library = new Library(base, !call.options.base && !call.options.map);
  const problems: FileProblem[] = [];
  const parts: Part[] = [];

  for (const document of await readAll(call.paths, library, problems)) {
    // A folder or a glob brings in the base files too. One that names a VM is that VM as well as a base.
    const isBase = await library.isBase(document.file);
    for (const part of (await collecting(isBase ? [] : problems, () => toParts(document, map))) ?? []) {
      if (!isBase || (part.value.name !== undefined && !isFleet(part))) parts.push(part);
    }
  }
  if (problems.length > 0) throw new FleetFileError(distinct(problems));
  const [first, ...rest] = parts;
  const warnings = await warnOfUnread(call.paths, library);
  for (const warning of warnings) call.options.onWarning?.(warning);
  if (first) return assemble([first, ...rest], name, warnings);
  // Applying an empty fleet would delete every VM.
  return refuse({ file: call.paths.join(", "), line: 0 }, "There is no fleet or VM here. For none, write `vms: []`.");
}
