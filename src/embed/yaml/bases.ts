import { dirname, isAbsolute, join } from "node:path";
import { messageOf } from "../../base/errors.js";
import { merge } from "../../base/merge.js";
import { type FilePosition, FleetFileError, refuse } from "./faults.js";
import { identify, readText } from "./files.js";
import { parseDocuments, type SourceDocument } from "./parse.js";
import { positionOf } from "./values.js";

/** A document merged over its base files. */
export interface MergedDocument extends FilePosition {
  value: Record<string, unknown>;
  /** What it was merged from, the document itself first. */
  layers: SourceDocument[];
}

export type BaseFinder = (document: Record<string, unknown>, position: FilePosition) => unknown;

const LONGEST_CHAIN = 32;
const MOST_MERGED_VALUES = 5_000_000;

/** Reads each file once, and merges documents over their base files. */
export class Library {
  readonly #findBases: BaseFinder;
  readonly #files = new Map<string, Promise<SourceDocument[]>>();
  readonly #bases = new Map<string, MergedDocument>();
  readonly #names = new Map<string, Promise<string>>();
  #mergedValues = 0;

  constructor(findBases: BaseFinder) {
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

  /** Whether any document merged so far has `file` as a base. */
  async isBase(file: string): Promise<boolean> {
    return this.#bases.has(await this.identify(file));
  }

  /** `chain` lists the files that led here, to catch a cycle. */
  async merged(document: SourceDocument, chain: string[] = []): Promise<MergedDocument> {
    const { file, line, value } = document;
    const position = positionOf(value, "base") ?? { file, line };
    const bases: MergedDocument[] = [];
    for (const path of await this.#basePaths(document, position)) {
      bases.push(await this.#base(isAbsolute(path) ? path : join(dirname(file), path), [...chain, file], position));
    }
    if (bases.length === 0) return { file, line, value, layers: [document] };

    for (const { layers } of bases) for (const { size } of layers) this.#mergedValues += size;
    if (this.#mergedValues > MOST_MERGED_VALUES) {
      refuse(position, `With its base files merged in, the fleet passes the limit of ${MOST_MERGED_VALUES} values.`);
    }
    const merged = [...bases, document].reduce<unknown>((sum, layer) => merge(sum, layer.value), undefined);
    const layers = new Set([document, ...bases.reverse().flatMap((base) => base.layers)]);
    return { file, line, value: merged as Record<string, unknown>, layers: [...layers] };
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
