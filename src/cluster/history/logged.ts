import * as z from "zod/mini";
import type { WriteOptions } from "../../base/call.js";
import { parse } from "../../base/schema.js";
import { ApplyError, type Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { LONGEST_NOTE } from "./entry.js";
import { Journal, type Subject } from "./journal.js";

const noteSchema = z.object({ note: z.optional(z.string().check(z.maxLength(LONGEST_NOTE))) });

/** Runs an operation that writes, with an entry in the history. It takes `note` out of the options. */
export async function logged<Options extends (WriteOptions & { dryRun?: boolean | undefined }) | undefined, T>(
  runtime: Runtime,
  subject: Subject,
  options: Options,
  operation: (runtime: Runtime, options: Options) => Promise<T>,
): Promise<T> {
  const { note, ...rest }: WriteOptions = options ?? {};
  parse(noteSchema, { note }, `The call to ${subject.operation}`);
  const own = options instanceof Object && "note" in options ? (rest as Options) : options;
  if (options?.dryRun) return operation(runtime, own);

  const journal = new Journal(runtime, subject, { note, signal: options?.signal });
  const end = async (result: unknown, error?: unknown): Promise<void> => {
    await journal.end(error);
    if (journal.warning) (result as Partial<Result> | undefined)?.warnings?.push(journal.warning);
  };
  // Tracked, so that `close` waits for the entry's last write.
  return runtime.track(undefined, () =>
    operation(runtime.withJournal(journal), own).then(
      (result) => end(result).then(() => result),
      (error: unknown) =>
        end(error instanceof ApplyError ? error.result : undefined, error).then(() => Promise.reject(error)),
    ),
  );
}
