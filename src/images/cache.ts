import { createHash, randomUUID } from "node:crypto";
import { createReadStream, existsSync } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { isDroverError, messageOf, throwIfAborted } from "../base/errors.js";
import type { ImageFile } from "../drivers/capabilities.js";
import { HEADER_BYTES, readImageHeader } from "../model/image-header.js";
import { download, type Transfer } from "./download.js";
import { imageFault } from "./faults.js";
import { unpack, unpackerFor } from "./unpack.js";

const usualFolder = (): string => join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "drover", "images");

async function startOf(path: string): Promise<Buffer> {
  const file = await open(path);
  return (await file.read(Buffer.alloc(HEADER_BYTES)).finally(() => file.close())).buffer;
}

async function inspect({ source }: Transfer, path: string): Promise<ImageFile> {
  const { size } = await stat(path);
  const header = readImageHeader(await startOf(path), size);
  if ("fault" in header) throw imageFault(source, "invalid-input", header.fault);
  return { path, format: header.format, bytes: size, virtualMiB: Math.ceil(header.virtualBytes / 2 ** 20) };
}

async function checksumOf({ source, signal }: Transfer, path: string): Promise<string> {
  const [algorithm = ""] = source.checksum.split(":");
  const hash = createHash(algorithm);
  for await (const chunk of createReadStream(path, { signal, highWaterMark: 2 ** 20 })) hash.update(chunk as Buffer);
  return `${algorithm}:${hash.digest("hex")}`;
}

function isAlive(pid: number): boolean {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}

/** Takes over a download that was cut, or whose process died. Only one process can win the rename. */
async function resumeInto(folder: string, stem: string, own: string): Promise<void> {
  for (const name of await readdir(folder)) {
    const [, pid, ending] =
      /^\.(?:(\d+)-[\w-]+\.)?(part|unpacked)$/.exec(name.startsWith(stem) ? name.slice(stem.length) : "") ?? [];
    if (ending === undefined || (pid !== undefined && isAlive(Number(pid)))) continue;
    const leftover = join(folder, name);
    await (ending === "part" ? rename(leftover, own) : rm(leftover)).catch(() => {});
  }
}

async function downloadVerified(transfer: Transfer, path: string): Promise<void> {
  const { source } = transfer;
  const file = await open(path, "a");
  try {
    // What an earlier run left may be the start of other bytes, so that gets one more try from the beginning.
    for (let isResumed = (await file.stat()).size > 0; ; isResumed = false) {
      await download(transfer, file);
      await file.sync();
      const actual = await checksumOf(transfer, path);
      if (actual === source.checksum) return;
      const fault = `has the checksum ${actual}, not ${source.checksum}. Check both against the publisher's list.`;
      if (!isResumed) throw imageFault(source, "damaged-data", fault);
      await file.truncate(0);
    }
  } finally {
    await file.close();
  }
}

async function fill(transfer: Transfer, folder: string, stem: string, path: string): Promise<void> {
  const own = join(folder, `${stem}.${process.pid}-${randomUUID()}`);
  const [packed, plain] = [`${own}.part`, `${own}.unpacked`];
  await mkdir(folder, { recursive: true });
  await resumeInto(folder, stem, packed);
  try {
    await downloadVerified(transfer, packed);
    const unpacker = unpackerFor(await startOf(packed));
    if (unpacker) await unpack(transfer, unpacker, packed, plain);
    await rename((await inspect(transfer, unpacker ? plain : packed)).path, path);
  } catch (error) {
    const isCut = transfer.signal.aborted || isDroverError(error, "unreachable");
    if (isCut && existsSync(packed) && (await stat(packed)).size > 0)
      await rename(packed, join(folder, `${stem}.part`));
    throw error;
  } finally {
    await Promise.all([packed, plain].map((file) => rm(file, { force: true })));
  }
}

/** The image from the cache, which holds only images that were verified. It is downloaded if it is not there. */
export async function fetchImage(transfer: Transfer, cache = usualFolder()): Promise<ImageFile> {
  const [folder, stem] = [resolve(cache), transfer.source.checksum.replace(":", "-")];
  const path = join(folder, `${stem}.img`);
  try {
    if (!existsSync(path)) await fill(transfer, folder, stem, path);
    return await inspect(transfer, path);
  } catch (cause) {
    throwIfAborted(transfer.signal);
    if (isDroverError(cause)) throw cause;
    const isFull = ["ENOSPC", "EDQUOT"].includes((cause as NodeJS.ErrnoException).code ?? "");
    const fault = `cannot be kept in ${folder}: ${isFull ? "the disk is full" : messageOf(cause)}.`;
    throw imageFault(transfer.source, "store-failed", `${fault} Make room, or set imageCache to another folder.`, {
      cause,
    });
  }
}
