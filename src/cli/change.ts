import { ApplyError, formatResult, type Result, type ReviewOptions, type WriteOptions } from "drover";
import type { App } from "./app.js";
import type { ChangeFlags } from "./flags.js";
import { confirm, EXIT, type Reply, styleFor } from "./terminal.js";

/** An operation of the library that has a dry run. */
export interface Change<Done extends Result> {
  question: string;
  run(options: WriteOptions & ReviewOptions & { dryRun?: boolean }): Promise<Done>;
  /** Whether to ask. By default, if there are steps. It may throw to refuse the work. */
  needsConsent?(rehearsal: Done): boolean;
  /** Whether it fell short although it did all that it could. */
  isPartial?(result: Done): boolean;
}

/** The result that an error carries is the reply's too: it says how things stand. */
export async function settle<Done>(work: Promise<Done>): Promise<{ result: Done | Result; error?: ApplyError }> {
  try {
    return { result: await work };
  } catch (error) {
    if (error instanceof ApplyError) return { result: error.result, error };
    throw error;
  }
}

/** Someone at a terminal has seen the steps go by. */
export const showResult = ({ streams: { stdout, stderr } }: App, result: Result, title?: string): string =>
  formatResult(result, { ...styleFor(stdout), title, brief: stdout.isTTY && stderr.isTTY });

/** Shows a dry run, asks, and then does no more than was shown. */
export async function change<Done extends Result>(
  app: App,
  flags: ChangeFlags,
  operation: Change<Done>,
): Promise<Reply> {
  const { question, run, needsConsent = ({ steps }) => steps.length > 0, isPartial } = operation;
  const { signal, stderr } = app.streams;
  const plan = flags.yes || flags.dryRun ? undefined : await run({ dryRun: true, signal });
  if (plan && needsConsent(plan)) {
    stderr.write(`${formatResult(plan, styleFor(stderr))}\n\n`);
    await confirm(app.streams, question);
  }
  const { result, error } = await settle(run({ plan, dryRun: flags.dryRun, note: flags.note, signal }));
  const fellShort = result.blocked.length > 0 || (!error && isPartial?.(result as Done));
  return { data: result, text: showResult(app, result), error, exitCode: fellShort ? EXIT.failure : EXIT.success };
}
