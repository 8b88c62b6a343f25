import { systemClock as clock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import type { Json } from "../../base/json.js";
import { shared } from "../../base/signals.js";
import { printable } from "../../base/text.js";
import { withDeadline } from "../../base/wait.js";
import { byKey, type KnownTags, type Relisting, type Store, type StoreEntry } from "../store.js";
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
import type { PatientCall } from "./patient.js";
import { DeclinedError, isPassing, retries } from "./retries.js";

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
  /** A listing gives each document's tag, and not its content. */
  listsTags?: boolean;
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
  items: { path: string; content?: string; tag?: string | undefined }[];
  next?: string | undefined;
}

interface Seen {
  document?: StoredDocument;
  tag?: string;
}

const READS_KEPT = 128;
const READ_KEPT_MS = 1000;
const VERSIONS_KEPT = 16;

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

  async function persist<T>(call: PatientCall, send: (signal: AbortSignal) => Promise<T>): Promise<T> {
    for (const mayRetry = retries(call); ; ) {
      try {
        return await tryOnce(call.signal, send);
      } catch (error) {
        if (!(await mayRetry(error))) throw error;
      }
    }
  }

  async function read(path: string, call: PatientCall): Promise<Seen> {
    const found = await persist(call, (within) => server.read(path, within));
    return found ? { document: readDocument(found.content, path, server.subject(path)), tag: found.tag } : {};
  }

  async function get(key: string, call: PatientCall): Promise<StoreEntry | undefined> {
    const seen = await read(pathOf(key), call);
    recentReads.set(key, { seen, at: clock.now() });
    const [oldest = key] = recentReads.keys();
    if (recentReads.size > READS_KEPT) recentReads.delete(oldest);
    return toEntry(seen.document);
  }

  async function swap(key: string, expected: string | undefined, value: Json | undefined, call: PatientCall) {
    const recent = recentReads.get(key);
    recentReads.delete(key);
    const isExpected = ({ document }: Seen): boolean => toEntry(document)?.version === expected;
    const hasEffect = expected !== undefined || value !== undefined;
    const canReuse = hasEffect && recent && clock.now() - recent.at < READ_KEPT_MS && isExpected(recent.seen);
    let seen: Seen | "stored" = canReuse ? recent.seen : await read(pathOf(key), call);
    // It goes round only if an absent key was created and deleted again meanwhile.
    while (seen !== "stored" && isExpected(seen)) seen = hasEffect ? await writeOver(seen, key, value, call) : "stored";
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
    call: PatientCall,
  ): Promise<Seen | "stored"> {
    const { document: base, tag } = seen;
    const path = pathOf(key);
    const version = newVersion();
    const previous = base ? [base.version, ...(base.previous ?? [])].slice(0, VERSIONS_KEPT) : [];
    const text = writeDocument({ key, version, previous, value });
    const write = { path, over: tag, text, version, isDeleted: value === undefined };
    const { signal } = call;
    let doubt: unknown;
    for (const mayRetry = retries(call); ; ) {
      let failure: unknown;
      try {
        if (await tryOnce(signal, (within) => server.write(write, within))) return "stored";
      } catch (error) {
        if (signal?.aborted) throw error;
        if (!isPassing(error)) throw doubt ? inDoubt(key, error) : error;
        failure = error;
        if (!(error instanceof DeclinedError)) doubt = error;
      }
      // A refusal is looked into as well: a client or a proxy may have sent the write twice.
      const now = await read(path, call).catch((error: unknown) => {
        throw doubt && !signal?.aborted ? inDoubt(key, error) : error;
      });
      const fate = fateOf(version, base, now.document);
      if (fate === "unknown" && doubt) throw inDoubt(key, doubt);
      if (fate !== "open") return fate === "stored" ? fate : now;
      failure ??= new DeclinedError(
        `The server of ${server.name} keeps refusing a condition that holds. Check it.`,
        undefined,
      );
      if (!(await mayRetry(failure))) throw doubt ? inDoubt(key, doubt) : failure;
    }
  }

  async function relist(prefix: string, known: KnownTags, call: PatientCall = {}): Promise<Relisting> {
    const relisting: Relisting = { unchanged: [], read: [] };
    const visit = async ({ path, content, tag: served }: Page["items"][number]): Promise<void> => {
      const tag = served && `${path} ${served}`;
      if (tag && known.has(tag)) return void relisting.unchanged.push(tag);
      const document =
        content === undefined
          ? (await inLane(prefix, call.signal, () => read(path, call))).document
          : readDocument(content, path, server.subject(path));
      if (!document || document.key.startsWith(prefix)) relisting.read.push({ tag, entry: toEntry(document) });
    };
    let from: string | undefined;
    do {
      const fetchPage = (within: AbortSignal): Promise<Page> => server.list(folderOf(prefix), from, within);
      const { items, next } = await inLane(prefix, call.signal, () => persist(call, fetchPage));
      await Promise.all(items.filter(({ path }) => isDocumentPath(path)).map(visit));
      from = next;
    } while (from !== undefined);
    return relisting;
  }

  return {
    ...(server.listsTags && { relist }),
    get: (key, call = {}) => inLane(key, call.signal, () => get(key, call)),
    list: async (prefix, call) =>
      (await relist(prefix, new Set(), call)).read.flatMap(({ entry }) => entry ?? []).sort(byKey),
    compareAndSwap: (key, expected, value, call = {}) =>
      inLane(key, call.signal, () => swap(key, expected, value, call)),
    close: () => server.close(),
  };
}
