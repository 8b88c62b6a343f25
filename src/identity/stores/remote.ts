import { systemClock as clock } from "../../base/clock.js";
import { DroverError, isDroverError } from "../../base/errors.js";
import type { Json } from "../../base/json.js";
import { retry } from "../../base/retry.js";
import { printable } from "../../base/text.js";
import { withDeadline } from "../../base/wait.js";
import { shared } from "../signals.js";
import { byKey, type Store, type StoreEntry } from "../store.js";
import {
  folderOf,
  isDocumentPath,
  newVersion,
  pathOf,
  readDocument,
  type StoredDocument,
  toEntry,
  writeDocument,
} from "./document.js";
import { lanes } from "./lanes.js";

export interface Fetched {
  content: Uint8Array | string;
  /** What the server compares in a conditional write. */
  tag: string;
}

export interface Write {
  path: string;
  /** The tag that must be there, or `undefined` if nothing may be. */
  over: string | undefined;
  text: string;
  version: string;
  isDeleted: boolean;
}

/** A server that keeps documents by path. Each method is one try, and rejects with a `DroverError`. */
export interface Server {
  /** Such as "the bucket state". */
  name: string;
  timeoutMs: number;
  callsAtOnce: number;
  /** Starts a sentence about the document at `path`. */
  subject(path: string): string;
  read(path: string, signal: AbortSignal): Promise<Fetched | undefined>;
  /** One page of the paths under `folder`, with their content if that comes free. */
  list(folder: string, from: string | undefined, signal: AbortSignal): Promise<Page>;
  /** `false` if the condition did not hold. */
  write(write: Write, signal: AbortSignal): Promise<boolean>;
  close(): Promise<void>;
}

export interface Page {
  items: { path: string; content?: string }[];
  next?: string | undefined;
}

interface Seen {
  document?: StoredDocument;
  tag?: string;
}

const READS_KEPT = 128;
const READ_KEPT_MS = 1000;
const VERSIONS_KEPT = 16;
const MOST_TRIES = 7;
const FIRST_DELAY_MS = 50;

const isPassing = (error: unknown): boolean => isDroverError(error) && (error.retryable || error.code === "timeout");

/** What became of the write of `version` on top of `base`, judged by the document that is there now. */
function fateOf(
  version: string,
  base: StoredDocument | undefined,
  now: StoredDocument | undefined,
): "stored" | "open" | "beaten" | "unknown" {
  if (now?.version === base?.version) return "open";
  const history = now ? [now.version, ...(now.previous ?? [])] : [];
  if (history.includes(version)) return "stored";
  const isWhole = history.length <= VERSIONS_KEPT;
  return isWhole || (base && history.includes(base.version)) ? "beaten" : "unknown";
}

/**
 * A store across a network. A delete writes a marker, because not every server can delete on a condition, and because
 * a write that arrives late must never find its condition true a second time.
 */
export function remoteStore(server: Server): Store {
  const inLane = lanes(server.callsAtOnce);
  /** A swap nearly always follows a read of its key, and then need not read again. Never used to answer a read. */
  const recentReads = new Map<string, { seen: Seen; at: number }>();

  const tryOnce = <T>(signal: AbortSignal | undefined, call: (signal: AbortSignal) => Promise<T>): Promise<T> =>
    withDeadline(
      { clock, signal: shared(signal), timeoutMs: server.timeoutMs, what: `the store in ${server.name}` },
      call,
    );

  function persist<T>(signal: AbortSignal | undefined, call: (signal: AbortSignal) => Promise<T>): Promise<T> {
    let timeouts = 0;
    const shouldRetry = (error: unknown): boolean =>
      isDroverError(error, "timeout") ? timeouts++ === 0 : isPassing(error);
    return retry(
      { clock, signal: shared(signal), attempts: MOST_TRIES, firstDelayMs: FIRST_DELAY_MS, shouldRetry },
      () => tryOnce(signal, call),
    );
  }

  async function read(path: string, signal?: AbortSignal): Promise<Seen> {
    const found = await persist(signal, (within) => server.read(path, within));
    return found ? { document: readDocument(found.content, path, server.subject(path)), tag: found.tag } : {};
  }

  async function get(key: string, signal?: AbortSignal): Promise<StoreEntry | undefined> {
    const seen = await read(pathOf(key), signal);
    recentReads.set(key, { seen, at: clock.now() });
    const [oldest = key] = recentReads.keys();
    if (recentReads.size > READS_KEPT) recentReads.delete(oldest);
    return toEntry(seen.document);
  }

  async function swap(key: string, expected: string | undefined, value: Json | undefined, signal?: AbortSignal) {
    const recent = recentReads.get(key);
    recentReads.delete(key);
    const isExpected = ({ document }: Seen): boolean => toEntry(document)?.version === expected;
    const hasEffect = expected !== undefined || value !== undefined;
    const canReuse = hasEffect && recent && clock.now() - recent.at < READ_KEPT_MS && isExpected(recent.seen);
    let seen: Seen | "stored" = canReuse ? recent.seen : await read(pathOf(key), signal);
    // It goes round only if an absent key was created and deleted again meanwhile.
    while (seen !== "stored" && isExpected(seen))
      seen = hasEffect ? await writeOver(seen, key, value, signal) : "stored";
    return seen === "stored";
  }

  function inDoubt(key: string, cause: unknown): DroverError {
    const fault = `A write of ${JSON.stringify(key)} to ${server.name} was not confirmed, and may have taken effect.`;
    const message = printable(`${fault} Check the store and run this again.`);
    return new DroverError("store-failed", message, { cause, retryable: true, outcomeUnknown: true });
  }

  /** Gives what is there instead, if another write came first. */
  async function writeOver(
    seen: Seen,
    key: string,
    value: Json | undefined,
    signal?: AbortSignal,
  ): Promise<Seen | "stored"> {
    const { document: base, tag } = seen;
    const path = pathOf(key);
    const version = newVersion();
    const previous = base ? [base.version, ...(base.previous ?? [])].slice(0, VERSIONS_KEPT) : [];
    const text = writeDocument({ key, version, previous, value });
    const write = { path, over: tag, text, version, isDeleted: value === undefined };
    let doubt: unknown;
    for (let tries = 0; tries < MOST_TRIES; tries++) {
      try {
        if (await tryOnce(signal, (within) => server.write(write, within))) return "stored";
      } catch (error) {
        if (signal?.aborted) throw error;
        if (!isPassing(error)) throw doubt ? inDoubt(key, error) : error;
        doubt = error;
      }
      // A refusal is looked into as well: a client or a proxy may have sent the write twice.
      const now = await read(path, signal).catch((error: unknown) => {
        throw doubt && !signal?.aborted ? inDoubt(key, error) : error;
      });
      const fate = fateOf(version, base, now.document);
      if (fate === "unknown" && doubt) break;
      if (fate !== "open") return fate === "stored" ? fate : now;
      await clock.sleep(FIRST_DELAY_MS * 2 ** tries, shared(signal));
    }
    throw inDoubt(key, doubt ?? new Error("The server keeps refusing a condition that holds."));
  }

  return {
    get: (key, { signal } = {}) => inLane(key, signal, () => get(key, signal)),
    async list(prefix, { signal } = {}) {
      const documents: (StoredDocument | undefined)[] = [];
      const open = async ({ path, content }: Page["items"][number]): Promise<StoredDocument | undefined> =>
        content === undefined
          ? (await inLane(prefix, signal, () => read(path, signal))).document
          : readDocument(content, path, server.subject(path));
      let from: string | undefined;
      do {
        const fetchPage = (within: AbortSignal): Promise<Page> => server.list(folderOf(prefix), from, within);
        const { items, next } = await inLane(prefix, signal, () => persist(signal, fetchPage));
        documents.push(...(await Promise.all(items.filter(({ path }) => isDocumentPath(path)).map(open))));
        from = next;
      } while (from !== undefined);
      const entries = documents.flatMap((document) => toEntry(document) ?? []);
      return entries.filter(({ key }) => key.startsWith(prefix)).sort(byKey);
    },
    compareAndSwap: (key, expected, value, { signal } = {}) =>
      inLane(key, signal, () => swap(key, expected, value, signal)),
    close: () => server.close(),
  };
}
