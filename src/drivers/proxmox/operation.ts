import pLimit, { type LimitFunction } from "p-limit";
import { DroverError, isDroverError, throwIfAborted } from "../../base/errors.js";
import { retry } from "../../base/retry.js";
import { printable } from "../../base/text.js";
import { formatDuration } from "../../base/units.js";
import { untilAborted } from "../../base/wait.js";
import type { DriverContext } from "../driver.js";
import type { Api } from "./api/client.js";
import { isSilence, refusal } from "./api/errors.js";
import type { Transport } from "./api/transport.js";
import type { Settings } from "./options.js";

/** What one driver remembers between calls. None of it is needed after a crash. */
export interface Memory {
  /** Nodes that were slow to fail, so that a lookup does not wait for them again at once. */
  silent: Map<string, { until: number; reason: string }>;
  queues: Map<string, LimitFunction>;
  /** VMIDs that scratch copies are about to take. */
  scratchIds: Set<number>;
}

/** All that one call of the driver works with. */
export interface Operation {
  api: Api;
  context: DriverContext;
  settings: Settings;
  memory: Memory;
  transport: Pick<Transport, "endpointCount" | "turn" | "leave">;
}

/** Asks `look` until it gives a value: often at first, since most tasks are short, then every two seconds. */
export async function poll<T>({ context }: Operation, look: (waitedMs: number) => Promise<T | undefined>): Promise<T> {
  const { clock, signal } = context;
  const since = clock.now();
  for (;;) {
    const seen = await look(clock.now() - since);
    if (seen !== undefined) return seen;
    await clock.sleep(Math.min(2000, Math.max(10, (clock.now() - since) / 4)), signal);
  }
}

export function timedOut({ settings }: Operation, what: string, outcomeUnknown = false): DroverError {
  return new DroverError("timeout", `Timed out after ${formatDuration(settings.waitMs)} waiting for ${what}`, {
    outcomeUnknown,
  });
}

/** Repeats work that lost a lock or a compare-and-swap. The pauses differ, so that two runners fall out of step. */
export function despiteContention<T>({ context }: Operation, work: () => Promise<T>): Promise<T> {
  const shouldRetry = (error: unknown): boolean => isDroverError(error, "busy") && error.retryable;
  const { clock, signal } = context;
  return retry({ clock, signal, shouldRetry, attempts: 12, firstDelayMs: 25 + Math.random() * 50 }, work);
}

/** Runs `work` among at most `width` of its queue. */
export function inQueue<T>(
  { memory, context }: Operation,
  queue: string,
  width: number,
  work: () => Promise<T>,
): Promise<T> {
  const limit = memory.queues.get(queue) ?? pLimit(width);
  memory.queues.set(queue, limit);
  return new Promise((resolve, reject) => {
    // Once the work has begun it ends by the same signal, and its own error says whether a write was sent.
    const turn = new Promise<void>((begin) => {
      limit(async () => {
        begin();
        throwIfAborted(context.signal);
        return work();
      }).then(resolve, reject);
    });
    untilAborted(turn, context.signal).catch(reject);
  });
}

const PATIENCE_WITH_SILENCE_MS = 30_000;

async function exitStatusOf(operation: Operation, upid: string): Promise<string> {
  let heardAtMs = 0;
  try {
    return await poll(operation, async (waitedMs) => {
      try {
        const { status, exitstatus } = await operation.api.task(upid);
        heardAtMs = waitedMs;
        return status === "running" ? undefined : (exitstatus ?? "unexpected status");
      } catch (error) {
        if (!isSilence(error) || waitedMs - heardAtMs > PATIENCE_WITH_SILENCE_MS) throw error;
      }
    });
  } catch (error) {
    if (!isDroverError(error)) throw error;
    const message = `${error.message} The task ${upid} may still be running.`;
    throw new DroverError(error.code, message, { cause: error.cause, outcomeUnknown: true });
  }
}

/** Tasks that report a failed freeze or a volume that stays only in their log, and still end well. */
const QUIET_ABOUT_FAULTS = /^(qmdestroy|qmsnapshot)$/;
const LINES_SHOWN = 3;

/**
 * Follows a task to its end, on whichever endpoint answers. It passes the task's warnings on, throws if the task
 * failed, and gives the log where that was read.
 */
export async function follow(operation: Operation, upid: string | undefined): Promise<string[]> {
  if (upid === undefined) return [];
  const status = await exitStatusOf(operation, upid);
  const [, node, , , , type = "", id] = upid.split(":");
  if (status === "OK" && !QUIET_ABOUT_FAULTS.test(type)) return [];
  const rows = await operation.api.taskLog(upid).catch(() => []);
  const lines = rows.flatMap(({ t }) =>
    t?.trim() && !t.startsWith("TASK") ? [printable(t.trim().slice(0, 500))] : [],
  );
  const task = `The task ${type} ${id} on ${node}`;
  if (status !== "OK" && !status.startsWith("WARNINGS:")) {
    const causes = lines.filter((line) => /ERROR|can't/.test(line));
    throw refusal(task, status, { log: (causes.length > 0 ? causes : lines).slice(-LINES_SHOWN) });
  }
  const warnings = lines.filter((line) => /\bWARN(ING)?:|^Could not remove disk/.test(line));
  for (const line of warnings) operation.context.warn?.(`${task} warns: ${line.replace(/^.*?\bWARN(ING)?: */, "")}`);
  if (status !== "OK" && warnings.length === 0) operation.context.warn?.(`${task} ended with ${status}. See its log.`);
  return lines;
}
