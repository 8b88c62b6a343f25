import { readFile, readFileSync, statSync } from "node:fs";
import { mkdir, readdir, rm, stat } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { systemClock } from "../../base/clock.js";
import { mapLimited } from "../../base/concurrency.js";
import { asDiskWork } from "../../base/disk-work.js";
import { DroverError, isDroverError, messageOf, throwIfAborted, ValidationError } from "../../base/errors.js";
import type { Json } from "../../base/json.js";
import { pause } from "../../base/pause.js";
import { byKey, type KnownTags, type Relisting, type Store, type StoreEntry } from "../store.js";
import { folderOf, isDocumentPath, newVersion, pathOf, readDocument, toEntry, writeDocument } from "./document.js";
import { codeOf, commit } from "./file-commit.js";
import { folderSyncer, writeSynced } from "./file-sync.js";
import { type Lanes, lanes } from "./lanes.js";

const FILES_AT_ONCE = 32;
const MOST_ATTEMPTS = 50;
const TAGS_BETWEEN_PAUSES = 500;
// How coarse a file's times are: a tick of the kernel, or on some file systems whole seconds.
const FINE_TICK_MS = 20;
const COARSE_TICK_MS = 2000;
const LEFTOVER_AGE_MS = 3_600_000;

function ignoreMissing(error: unknown): undefined {
  if (codeOf(error) !== "ENOENT") throw error;
}

class Folder {
  private readonly scratch: string;
  /** Folders that are known to exist on disk. */
  private readonly made = new Set<string>();
  private readonly syncFolder = folderSyncer();

  constructor(private readonly root: string) {
    this.scratch = join(root, ".writing");
  }

  read(path: string): Promise<StoreEntry | undefined> {
    // The callback form takes half the time of the one in fs/promises.
    return new Promise<Buffer>((found, failed) => {
      readFile(join(this.root, path), (error, bytes) => (error ? failed(error) : found(bytes)));
    }).then((bytes) => this.open(path, bytes), ignoreMissing);
  }

  /** None while the file is so new that its successor could get the same inode, size and time. */
  tagOf(path: string): string | undefined {
    const now = Date.now();
    const facts = statSync(`${this.root}/${path}`, { throwIfNoEntry: false });
    if (!facts || now - facts.ctimeMs < (facts.ctimeMs % 1000 === 0 ? COARSE_TICK_MS : FINE_TICK_MS)) return undefined;
    return `${facts.ino} ${facts.size} ${facts.ctimeMs} ${path.slice(path.lastIndexOf("/") + 1)}`;
  }

  async pathsUnder(folder: string): Promise<string[]> {
    const children = (await readdir(join(this.root, folder), { withFileTypes: true }).catch(ignoreMissing)) ?? [];
    let paths = children.map(({ name }) => folder + name).filter(isDocumentPath);
    for (const child of children) {
      if (!child.isDirectory() || child.name.includes(".")) continue;
      paths = paths.concat(await this.pathsUnder(`${folder}${child.name}/`));
    }
    return paths;
  }

  async swap(
    key: string,
    expected: string | undefined,
    value: Json | undefined,
    signal?: AbortSignal,
  ): Promise<boolean> {
    const path = pathOf(key);
    const file = join(this.root, path);
    const isStillExpected = (): boolean => this.readNow(path)?.version === expected;
    for (let attempt = 0; attempt < MOST_ATTEMPTS; attempt++) {
      if (!isStillExpected()) return false;
      if (expected === undefined && value === undefined) return true;
      const draft = value === undefined ? undefined : join(this.scratch, `${newVersion()}.draft`);
      try {
        await this.prepare(dirname(file));
        if (draft) await writeSynced(draft, writeDocument({ key, version: newVersion(), value }));
        throwIfAborted(signal);
        const outcome = commit({ scratch: this.scratch, key, file, draft, isStillExpected });
        if (outcome === "done") await this.syncFolder(dirname(file));
        if (outcome !== "displaced") return outcome === "done";
      } catch (error) {
        if (draft) await rm(draft, { force: true }).catch(() => undefined);
        ignoreMissing(error);
      }
      if (attempt < 2) continue;
      // Either writers keep displacing each other, or the folders were deleted under us.
      this.made.clear();
      await systemClock.sleep(Math.random() * attempt * 2);
    }
    throw new Error(`other processes kept ${file} in use`);
  }

  private open(path: string, bytes: Buffer): StoreEntry | undefined {
    return toEntry(readDocument(bytes, path, `The file ${join(this.root, path)}`));
  }

  private readNow(path: string): StoreEntry | undefined {
    try {
      return this.open(path, readFileSync(join(this.root, path)));
    } catch (error) {
      return ignoreMissing(error);
    }
  }

  private async prepare(folder: string): Promise<void> {
    if (this.made.has(folder)) return;
    const top = dirname((await mkdir(this.root, { recursive: true })) ?? this.scratch);
    await mkdir(this.scratch, { recursive: true });
    await mkdir(folder, { recursive: true });
    for (let at = folder; at.length > top.length; at = dirname(at)) await this.syncFolder(dirname(at));
    if (this.made.size === 0) await this.sweep();
    this.made.add(folder);
  }

  /** Removes what killed processes left. A writer that is only paused starts again. */
  private async sweep(): Promise<void> {
    for (const name of await readdir(this.scratch)) {
      const leftover = join(this.scratch, name);
      const facts = await stat(leftover).catch(ignoreMissing);
      if (facts && Date.now() - facts.mtimeMs > LEFTOVER_AGE_MS) await rm(leftover, { recursive: true, force: true });
    }
  }
}

/**
 * A store of one readable JSON file a key, under `directory`, which is created by the first write. Writes are atomic
 * and synced, and safe between the processes of one machine.
 *
 * @example
 * ```ts
 * import { fileStore } from "drover";
 *
 * const store = fileStore("/var/lib/drover");
 * ```
 */
export function fileStore(directory: string): Store {
  if (typeof directory !== "string" || directory.trim() === "") {
    throw new ValidationError("The file store", [{ path: "directory", message: 'Give a path, such as ".drover".' }]);
  }
  const root = resolve(directory);
  const folder = new Folder(root);
  const limited = lanes(FILES_AT_ONCE);
  const inLane: Lanes = (key, signal, work) => limited(key, signal, () => asDiskWork(work));

  function explain(cause: unknown): never {
    if (isDroverError(cause)) throw cause;
    const advice = "Check that it is a directory that this user may read and write, on a disk with room.";
    throw new DroverError("store-failed", `The store in ${root} failed: ${messageOf(cause)}. ${advice}`, { cause });
  }

  const pathsOf = (prefix: string, signal?: AbortSignal): Promise<string[]> =>
    inLane(prefix, signal, () => folder.pathsUnder(folderOf(prefix)));

  async function readAll(prefix: string, paths: string[], signal?: AbortSignal): Promise<(StoreEntry | undefined)[]> {
    const entries = await mapLimited(paths, FILES_AT_ONCE, (path) => inLane(prefix, signal, () => folder.read(path)));
    return entries.map((entry) => (entry?.key.startsWith(prefix) ? entry : undefined));
  }

  async function list(prefix: string, signal?: AbortSignal): Promise<StoreEntry[]> {
    const entries = await readAll(prefix, await pathsOf(prefix, signal), signal);
    return entries.flatMap((entry) => entry ?? []).sort(byKey);
  }

  async function relist(prefix: string, known: KnownTags, signal?: AbortSignal): Promise<Relisting> {
    const unchanged: string[] = [];
    const changed = new Map<string, string | undefined>();
    for (const [index, path] of (await pathsOf(prefix, signal)).entries()) {
      const tag = folder.tagOf(path);
      if (tag !== undefined && known.has(tag)) unchanged.push(tag);
      else changed.set(path, tag);
      if ((index + 1) % TAGS_BETWEEN_PAUSES === 0) await pause();
    }
    const entries = await readAll(prefix, [...changed.keys()], signal);
    return { unchanged, read: [...changed.values()].map((tag, index) => ({ tag, entry: entries[index] })) };
  }

  return {
    get: (key, { signal } = {}) => inLane(key, signal, () => folder.read(pathOf(key))).catch(explain),
    list: (prefix, { signal } = {}) => list(prefix, signal).catch(explain),
    relist: (prefix, known, { signal } = {}) => relist(prefix, known, signal).catch(explain),
    compareAndSwap: (key, expected, value, { signal } = {}) =>
      inLane(key, signal, () => folder.swap(key, expected, value, signal)).catch(explain),
  };
}
