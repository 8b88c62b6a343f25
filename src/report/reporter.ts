import { widthOf } from "../base/layout.js";
import { isTerminal, painter, wantsColour } from "../base/paint.js";
import { printable } from "../base/text.js";
import type { Cluster } from "../cluster/cluster.js";
import type { StepResult } from "../cluster/result.js";
import type { FormatOptions } from "../plan/format.js";
import type { Step } from "../plan/plan.js";
import { Board, groupLabel, percentOf, type Transfer } from "./board.js";
import { OUTCOME_COLOURS } from "./result.js";

/** The options of `reportProgress`. */
export interface ReporterOptions extends FormatOptions {
  /** By default `process.stderr`. */
  stream?: { write(text: string): unknown; isTTY?: boolean; columns?: number; rows?: number };
}

const PLAIN_PERCENT_STEP = 25;

// With wrapping off, a line of wide characters cannot take two rows and spoil the count of rows to erase.
const withoutWrapping = (text: string): string => `\x1b[?7l${text}\x1b[?7h`;
const eraseRows = (count: number): string => (count > 0 ? `\x1b[${count}F\x1b[J` : "");

export function describeStep({ action, key, host }: Pick<Step, "key" | "host"> & { action: string }): string {
  return printable(`${action} ${key}${host === null ? "" : ` ${action === "migrate" ? "to" : "on"} ${host}`}`);
}

/**
 * Prints a cluster's progress until the returned function is called: live bars on a terminal, plain lines elsewhere.
 * It sets no timer and never hides the cursor, so nothing needs restoring if the process dies.
 *
 * @example
 * ```ts
 * import { type Cluster, type Fleet, reportProgress } from "drover";
 * declare const cluster: Cluster, fleet: Fleet;
 *
 * const stop = reportProgress(cluster);
 * await cluster.apply(fleet).finally(stop);
 * ```
 */
export function reportProgress(cluster: Pick<Cluster, "on">, options: ReporterOptions = {}): () => void {
  const { stream = process.stderr, color = wantsColour(stream) } = options;
  const isLive = isTerminal(stream);
  const paint = painter(color);
  const board = new Board();
  const waiting = new Set<string>();
  let shown: string[] = [];

  function print(line?: string): void {
    const rows = isLive ? board.render(widthOf(stream) - 1, paint).slice(0, Math.max(1, (stream.rows || 24) - 2)) : [];
    if (line === undefined && rows.join("\n") === shown.join("\n")) return;
    const live = rows.length > 0 ? withoutWrapping(`${rows.join("\n")}\n`) : "";
    stream.write(`${eraseRows(shown.length)}${line === undefined ? "" : `${line}\n`}${live}`);
    shown = rows;
  }

  function finish(): void {
    board.clear();
    waiting.clear();
    print();
  }

  const describeEnd = (step: StepResult): string =>
    `${paint(OUTCOME_COLOURS[step.outcome], step.outcome.padEnd(8))} ${describeStep(step)}${step.error ? `: ${printable(step.error.message)}` : ""}`;

  function showTransfer(event: Transfer): void {
    const [before, now] = [board.noteTransfer(event), event].map(
      (it) => it && Math.floor(percentOf(it) / PLAIN_PERCENT_STEP),
    );
    print(
      isLive || before === now
        ? undefined
        : `progress ${event.activity} of ${printable(event.key)}: ${percentOf(event)}%`,
    );
  }

  const stops = [
    cluster.on("step:start", (step) => isLive || print(`started  ${describeStep(step)}`)),
    cluster.on("step:end", (step) => print(describeEnd(step))),
    cluster.on("rollout", (event) => {
      const { type, available, floor, done, total } = event;
      const group = groupLabel(event);
      const isNews = type === "done" || (type === "waiting" && !waiting.has(group));
      waiting[type === "waiting" ? "add" : "delete"](group);
      board.noteRollout(event);
      const counts = `${group}: ${done} of ${total} done, ${available} available, floor ${floor}`;
      print(!isLive && isNews && floor > 0 ? `${type === "waiting" ? "waiting " : "rollout "} ${counts}` : undefined);
    }),
    cluster.on("progress", showTransfer),
    cluster.on("download", ({ image, done, total }) =>
      showTransfer({ activity: "download", fleet: "", key: image, done, total }),
    ),
    cluster.on("maintenance", ({ host, phase }) => print(`${paint("cyan", "host    ")} ${printable(host)}: ${phase}`)),
    cluster.on("fence", ({ host, phase }) => print(`${paint("cyan", "host    ")} ${printable(host)}: ${phase}`)),
    cluster.on("result", finish),
  ];
  return () => {
    for (const stop of stops) stop();
    finish();
  };
}
