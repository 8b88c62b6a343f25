import { dirname, isAbsolute, join } from "node:path";
import { messageOf } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { merge } from "../../base/merge.js";
import { type FilePosition, FleetFileError, refuse } from "./faults.js";
import { identify, readText } from "./files.js";
import { holdsVmSettings, kindOf, NESTED, withoutFileFields } from "./kinds.js";
import { parseDocuments, type SourceDocument } from "./parse.js";
import { positionOf } from "./values.js";

/** A document merged over its base files. */
export interface MergedDocument extends FilePosition {
  value: Record<string, unknown>;
  /** What it was merged from, the document itself first. */
  layers: SourceDocument[];
}

type Layered = Pick<MergedDocument, "value" | "layers">;
type Mount = NonNullable<SourceDocument["mount"]>;

const mounted = (layers: SourceDocument[], ...mount: Mount): SourceDocument[] =>
  layers.map((layer) => ({ ...layer, mount: [...mount, ...(layer.mount ?? [])] }));

export type BaseFinder = (document: Record<string, unknown>, position: FilePosition) => unknown;

const LONGEST_CHAIN = 32;
const MOST_MERGED_VALUES = 5_000_000;

/** Reads each file once, and merges documents over their base files. */
export class Library {
  readonly #findBases: BaseFinder;
  readonly #isOwnFormat: boolean;
  readonly #files = new Map<string, Promise<SourceDocument[]>>();
  readonly #bases = new Map<string, MergedDocument>();
  readonly #names = new Map<string, Promise<string>>();
  #mergedValues = 0;

  /** Only in Drover's own format is it known what a document holds inside it. */
  constructor(findBases: BaseFinder, isOwnFormat: boolean) {
    this.#isOwnFormat = isOwnFormat;
    this.#findBases = findBases;
  }

  identify(file: string): Promise<string> {
    const name = this.#names.get(file) ?? identify(file);
    this.#names.set(file, name);
    return name;
  }

  async documents(file: string): Promise<SourceDocument[]> {
    const name = await this.identify(file);
    const documents = this.#files.get(name) ?? readText(file).then((text) => parseDocuments(text, file));
    this.#files.set(name, documents);
    return documents;
  }

  async hasRead(file: string): Promise<boolean> {
    return this.#files.has(await this.identify(file));
  }

  /** Whether any document merged so far has `file` as a base. */
  async isBase(file: string): Promise<boolean> {
    return this.#bases.has(await this.identify(file));
  }

  /** `chain` lists the files that led here, to catch a cycle. */
  async merged(document: SourceDocument, chain: string[] = []): Promise<MergedDocument> {
    const { file, line } = document;
    const kind = this.#isOwnFormat ? kindOf(document.value) : undefined;
    const { value, layers } = await this.#over(document, kind, chain);
    return { file, line, value, layers: [...new Set([document, ...layers])] };
  }

  /** Merges a document, or something inside one, over its base files. `layers` are those files. */
  async #over(document: SourceDocument, kind: string | undefined, chain: string[]): Promise<Layered> {
    const { file, line } = document;
    const own = await this.#withNested(document, kind, chain);
    const position = positionOf(document.value, "base") ?? { file, line };
    const bases: Layered[] = [];
    for (const path of await this.#basePaths(document, position)) {
      const base = await this.#base(isAbsolute(path) ? path : join(dirname(file), path), [...chain, file], position);
      // So one base file serves single VMs and groups alike.
      const isOfMembers = kind === "group" && holdsVmSettings(base.value);
      bases.push(
        isOfMembers ? { value: { vm: withoutFileFields(base.value) }, layers: mounted(base.layers, "vm") } : base,
      );
    }
    if (bases.length === 0) return own;

    for (const { layers } of bases) for (const { size } of layers) this.#mergedValues += size;
    if (this.#mergedValues > MOST_MERGED_VALUES) {
      refuse(position, `With its base files merged in, the fleet passes the limit of ${MOST_MERGED_VALUES} values.`);
    }
    const merged = [...bases, own].reduce<unknown>((sum, layer) => merge(sum, layer.value), undefined);
    return { value: merged as Layered["value"], layers: [own, ...bases.reverse()].flatMap(({ layers }) => layers) };
  }

  /** The document with the base files of its groups and VMs merged in. */
  async #withNested(document: SourceDocument, kind: string | undefined, chain: string[]): Promise<Layered> {
    const value = { ...document.value };
    const layers: SourceDocument[] = [];
    for (const [field, innerKind] of Object.entries(NESTED[kind ?? ""] ?? {})) {
      const open = async (item: unknown, ...mount: Mount): Promise<unknown> => {
        if (!isPlainObject(item)) return item;
        const inner = await this.#over({ ...document, value: item }, innerKind, chain);
        for (const layer of mounted(inner.layers, ...mount)) layers.push(layer);
        return "base" in item ? withoutFileFields(inner.value) : inner.value;
      };
      const given = value[field];
      if (Array.isArray(given)) {
        const items: unknown[] = [];
        for (const item of given) items.push(await open(item, field, { name: Object(item).name }));
        value[field] = items;
      } else if (field in value) value[field] = await open(given, field);
    }
    return { value, layers };
  }

  async #basePaths({ value, file, line }: SourceDocument, position: FilePosition): Promise<string[]> {
    let found: unknown;
    try {
      found = await this.#findBases(value, { file, line });
    } catch (error) {
      refuse(position, `The base callback failed: ${messageOf(error)}`);
    }
    const paths: unknown[] = [found ?? []].flat();
    if (paths.every((path) => typeof path === "string" && path !== "")) return paths as string[];
    return refuse(position, "Expected the path of a file, or a list of them.", "base");
  }

  async #base(file: string, chain: string[], from: FilePosition): Promise<MergedDocument> {
    const name = await this.identify(file).catch((error: unknown) => {
      const cause = error instanceof FleetFileError ? error.problems[0]?.message : messageOf(error);
      return refuse(from, `${file}: ${cause} A base is found from the folder of the file that names it.`, "base");
    });
    const known = this.#bases.get(name);
    if (known) return known;
    if ((await Promise.all(chain.map((link) => this.identify(link)))).includes(name)) {
      refuse(from, `The base files form a cycle: ${[...chain, file].join(" -> ")}.`, "base");
    }
    if (chain.length > LONGEST_CHAIN) refuse(from, `Base files can be chained ${LONGEST_CHAIN} deep at most.`, "base");
    const [document = { file, line: 1, value: {}, size: 0 }, second] = await this.documents(file);
    if (second) refuse(second, "A base file holds one document, and this is a second.");
    const base = await this.merged(document, chain);
    this.#bases.set(name, base);
    return base;
  }
}
