import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { newVersion } from "./document.js";

export interface Commit {
  /** The folder for work in progress, on the file system of `file`. */
  scratch: string;
  key: string;
  file: string;
  /** A synced file with the new content, which is used up. Without one, `file` is deleted. */
  draft: string | undefined;
  isStillExpected(): boolean;
}

export const codeOf = (error: unknown): string | undefined => (error as NodeJS.ErrnoException | undefined)?.code;

const remove = (path: string): void => rmSync(path, { recursive: true, force: true, maxRetries: 3, retryDelay: 1 });

/**
 * Replaces or deletes a file if it is as expected, with no lock that a dead or paused process could hold.
 *
 * A writer puts up a ticket, removes every other ticket for the key, checks the file, and commits by a rename that needs
 * its ticket: the ticket is the new file, or the folder that the old file moves into. Of two writers, the later sees the
 * earlier one's ticket, so the earlier has either committed before the later checks, or can no longer commit.
 * It is synchronous to keep that window, in which writers can undo each other's work, to microseconds.
 */
export function commit({ scratch, key, file, draft, isStillExpected }: Commit): "done" | "changed" | "displaced" {
  const mark = `${createHash("sha256").update(key).digest("hex").slice(0, 16)}.`;
  const name = mark + newVersion();
  const ticket = join(scratch, name);
  if (draft) renameSync(draft, ticket);
  else mkdirSync(ticket);
  let isUsedUp = false;
  try {
    for (const other of readdirSync(scratch))
      if (other !== name && other.startsWith(mark)) remove(join(scratch, other));
    if (!isStillExpected()) return "changed";
    if (draft) renameSync(ticket, file);
    else renameSync(file, join(ticket, "deleted"));
    isUsedUp = draft !== undefined;
    return "done";
  } catch (error) {
    // Windows refuses to replace a file while another process reads it.
    const isInUse = process.platform === "win32" && ["EPERM", "EBUSY", "EACCES"].includes(codeOf(error) ?? "");
    if (codeOf(error) === "ENOENT" || isInUse) return "displaced";
    throw error;
  } finally {
    if (!isUsedUp) remove(ticket);
  }
}
