import { closeSync, fdatasync, fsync, openSync, writeFileSync } from "node:fs";
import { promisify } from "node:util";
import { codeOf } from "./file-commit.js";

// Only the waits for the disk go to the thread pool, whose few threads they keep busy.
const syncData = promisify(fdatasync);
const syncAll = promisify(fsync);

export async function writeSynced(file: string, text: string): Promise<void> {
  const descriptor = openSync(file, "wx");
  try {
    writeFileSync(descriptor, text);
    await syncData(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

async function syncNow(folder: string): Promise<void> {
  // Windows cannot sync a folder, nor can some file systems elsewhere.
  if (process.platform === "win32") return;
  const descriptor = openSync(folder, "r");
  try {
    await syncAll(descriptor);
  } catch (error) {
    if (codeOf(error) !== "EINVAL" && codeOf(error) !== "ENOTSUP") throw error;
  } finally {
    closeSync(descriptor);
  }
}

/** Makes the renames in a folder outlast a power cut. All who ask while one sync is under way share the next. */
export function folderSyncer(): (folder: string) => Promise<void> {
  const syncs = new Map<string, { done: Promise<void>; hasBegun: boolean }>();
  return (folder) => {
    const last = syncs.get(folder);
    if (last && !last.hasBegun) return last.done;
    const run = (): Promise<void> => {
      next.hasBegun = true;
      return syncNow(folder).finally(() => syncs.get(folder) === next && syncs.delete(folder));
    };
    const next = { done: (last?.done ?? Promise.resolve()).then(run, run), hasBegun: false };
    syncs.set(folder, next);
    return next.done;
  };
}
