import { readFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { parseAllDocuments } from "yaml";
import { decodeText } from "../../../base/decode.js";
import { DroverError, messageOf } from "../../../base/errors.js";
import { isPlainObject } from "../../../base/json.js";
import { merge } from "../../../base/merge.js";
import { printable, suggest } from "../../../base/text.js";

/** Where a configuration may be found. */
export interface Surroundings {
  env: Readonly<Record<string, string | undefined>>;
  cwd: string;
  home: string;
  systemFolder: string;
}

/** One cloud of a `clouds.yaml`, with its profile under it and its secrets over it. */
export interface CloudEntry {
  name: string;
  file: string;
  values: Record<string, unknown>;
}

interface CloudsFile {
  path: string;
  data: Record<string, unknown>;
}

const invalid = (message: string): DroverError => new DroverError("invalid-input", message);
const section = (value: unknown): Record<string, unknown> => (isPlainObject(value) ? value : {});

export const expandHome = (path: string, home: string): string => path.replace(/^~(?=$|[\\/])/, () => home);

function parseFile(text: string, path: string): Record<string, unknown> {
  // Failsafe, so that a password such as 007 or 1e3 stays as it was typed.
  const documents = parseAllDocuments(text, {
    schema: "failsafe",
    merge: true,
    logLevel: "silent",
  });
  const found = documents.flatMap((document): unknown[] => {
    // The parser's own messages quote the line, which may hold a secret.
    const fault = document.errors[0] ?? document.warnings.find(({ code }) => code === "TAG_RESOLVE_FAILED");
    const hint = "Indent with spaces, give each key once, and quote values that hold punctuation.";
    if (fault) {
      const what = fault.code.toLowerCase().replaceAll("_", " ");
      throw invalid(`${path} is not valid YAML at line ${fault.linePos?.[0].line} (${what}). ${hint}`);
    }
    try {
      return [document.toJS()].filter(Boolean);
    } catch {
      throw invalid(`${path} has an alias or a merge key that cannot be resolved. ${hint}`);
    }
  });
  if (found.length > 1) throw invalid(`${path} holds several YAML documents. Put every cloud under one "clouds:".`);
  return section(found[0]);
}

async function readFirst(paths: readonly string[], required: boolean): Promise<CloudsFile | undefined> {
  for (const path of paths) {
    const bytes = await readFile(path).catch((error: NodeJS.ErrnoException) => {
      if (!required && (error.code === "ENOENT" || error.code === "ENOTDIR")) return undefined;
      throw new DroverError("invalid-input", `Cannot read ${path} (${messageOf(error)}).`, { cause: error });
    });
    if (!bytes) continue;
    const text = decodeText(bytes, (fault, line) => {
      throw invalid(`Line ${line} of ${path} ${fault}`);
    });
    return { path, data: parseFile(text, path) };
  }
  return undefined;
}

const filesIn = (folders: readonly string[], stem: string): string[] =>
  folders.flatMap((folder) => ["yaml", "yml", "json"].map((ending) => join(folder, `${stem}.${ending}`)));

// A blank, such as a password that is kept elsewhere, must not hide a value.
function withoutBlanks(value: unknown): Record<string, unknown> {
  const entries = Object.entries(section(value)).filter(
    ([, inner]) => typeof inner !== "string" || !/^(|~|null)$/.test(inner),
  );
  return Object.fromEntries(entries.map(([key, inner]) => [key, isPlainObject(inner) ? withoutBlanks(inner) : inner]));
}

/** Finds a cloud as the OpenStack clients do. `undefined` means that there is no `clouds.yaml`. */
export async function readCloudEntry(
  { cloud, cloudsFile }: { cloud?: string | undefined; cloudsFile?: string | undefined },
  { env, cwd, home, systemFolder }: Surroundings,
): Promise<CloudEntry | undefined> {
  const absolute = (path: string): string => resolve(cwd, expandHome(path, home));
  const folders = cloudsFile
    ? [dirname(absolute(cloudsFile))]
    : [cwd, join(env.XDG_CONFIG_HOME || join(home, ".config"), "openstack"), systemFolder];
  const read = (stem: string, named: string | undefined): Promise<CloudsFile | undefined> =>
    named ? readFirst([absolute(named)], true) : readFirst(filesIn(folders, stem), false);

  const file = await read("clouds", cloudsFile ?? env.OS_CLIENT_CONFIG_FILE);
  if (!file) return undefined;
  const clouds = section(file.data.clouds);
  const names = Object.keys(clouds);
  if (names.length === 0) throw invalid(`${file.path} lists no cloud. It needs "clouds:" with an entry under it.`);
  const name = cloud ?? (names.length === 1 ? names[0] : undefined);
  if (name === undefined) {
    throw invalid(`${file.path} lists ${printable(names.join(", "))}. Choose one with the option cloud or OS_CLOUD.`);
  }
  if (!names.includes(name)) throw invalid(printable(`${file.path} has no cloud "${name}". ${suggest(name, names)}`));

  const secure = await read("secure", env.OS_CLIENT_SECURE_FILE);
  const values = section(merge(withoutBlanks(clouds[name]), withoutBlanks(section(secure?.data.clouds)[name])));
  if (typeof values.profile !== "string") return { name, file: file.path, values };
  const profiles = section((await read("clouds-public", undefined))?.data["public-clouds"]);
  return { name, file: file.path, values: section(merge(withoutBlanks(profiles[values.profile]), values)) };
}
