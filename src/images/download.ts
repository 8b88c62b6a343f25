import type { FileHandle } from "node:fs/promises";
import { type Dispatcher, EnvHttpProxyAgent, interceptors, request } from "undici";
import { systemClock } from "../base/clock.js";
import { messageOf, throwIfAborted } from "../base/errors.js";
import { retry } from "../base/retry.js";
import { formatSize } from "../base/units.js";
import type { ImageSource } from "../model/image.js";
import { imageFault, isWebPage } from "./faults.js";

export interface Transfer {
  source: ImageSource;
  mostBytes: number;
  signal: AbortSignal;
  /** `total` is 0 where the server does not say. */
  progress(done: number, total: number): void;
}

const SILENCE_MS = 60_000;
const MOST_REDIRECTS = 10;

export const tooLarge = ({ source, mostBytes }: Transfer, what: string): Error =>
  imageFault(
    source,
    "invalid-input",
    `${what} the limit of ${formatSize(mostBytes / 2 ** 20)}. If that is right, raise its maxSize.`,
  );

function ask({ source, signal }: Transfer, dispatcher: Dispatcher, from: number): Promise<Dispatcher.ResponseData> {
  const url = new URL(source.url);
  const login = url.username && `${decodeURIComponent(url.username)}:${decodeURIComponent(url.password)}`;
  const headers = {
    "user-agent": "drover",
    ...(login && { authorization: `Basic ${Buffer.from(login).toString("base64")}` }),
    ...(from > 0 && { range: `bytes=${from}-` }),
  };
  return request(url.origin + url.pathname + url.search, { dispatcher, headers, signal });
}

function refusal({ source }: Transfer, status: number): Error {
  const code =
    status === 401 || status === 403
      ? "permission-denied"
      : status === 404 || status === 410
        ? "not-found"
        : "unreachable";
  const retryable = status === 408 || status === 429 || status >= 500;
  return imageFault(source, code, `cannot be downloaded: the server answered ${status}. Check its URL.`, { retryable });
}

/** One request, for what `file` lacks. */
async function receive(transfer: Transfer, dispatcher: Dispatcher, file: FileHandle): Promise<void> {
  const { source, signal, mostBytes, progress } = transfer;
  const broken = (cause: unknown): never => {
    throwIfAborted(signal);
    const fault = `could not be downloaded whole (${messageOf(cause)}). Apply again to resume.`;
    throw imageFault(source, "unreachable", fault, { retryable: true });
  };
  const { size } = await file.stat();
  const { statusCode, headers, body } = await ask(transfer, dispatcher, size).catch(broken);
  try {
    // There is nothing beyond what the file has. Its checksum tells whether that is right.
    if (statusCode === 416 && size > 0) return;
    if (statusCode !== 200 && statusCode !== 206) throw refusal(transfer, statusCode);
    let done = statusCode === 206 ? size : 0;
    const total = headers["content-length"] === undefined ? 0 : done + Number(headers["content-length"]);
    if (total > mostBytes) throw tooLarge(transfer, "is larger than");
    await file.truncate(done);
    const chunks: AsyncIterator<Buffer> = body[Symbol.asyncIterator]();
    for (let next = await chunks.next().catch(broken); !next.done; next = await chunks.next().catch(broken)) {
      if (done === 0 && isWebPage(next.value.subarray(0, 256)))
        throw imageFault(
          source,
          "invalid-input",
          "is a web page (HTML), not a disk image. Give the URL of the file itself.",
        );
      done += next.value.length;
      if (done > mostBytes) throw tooLarge(transfer, "is larger than");
      await file.appendFile(next.value);
      progress(done, total);
    }
  } finally {
    body.on("error", () => {}).destroy();
  }
}

/** Completes `file`, which is open for appending and may hold the start of an earlier download. */
export async function download(transfer: Transfer, file: FileHandle): Promise<void> {
  const agent = new EnvHttpProxyAgent({ headersTimeout: SILENCE_MS, bodyTimeout: SILENCE_MS });
  const dispatcher = agent.compose(interceptors.redirect({ maxRedirections: MOST_REDIRECTS }));
  try {
    await retry({ clock: systemClock, signal: transfer.signal, attempts: 5, firstDelayMs: 100 }, () =>
      receive(transfer, dispatcher, file),
    );
  } finally {
    await agent.destroy();
  }
}
