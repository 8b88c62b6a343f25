import type { Colour, Paint } from "../base/paint.js";
import { plural, printable } from "../base/text.js";
import { formatSize } from "../base/units.js";
import type { DrainResult, HealResult, MaintainResult, RebalanceResult } from "../cluster/operations/host-types.js";
import type { PruneResult, StoredImage } from "../cluster/operations/images.js";
import type { SnapshotResult } from "../cluster/operations/snapshots.js";
import type { Outcome, Result, StepResult } from "../cluster/result.js";
import {
  assertPrintable,
  formatNotes,
  formatStep,
  layOut,
  type PlanFormatOptions,
  type Section,
  styleOf,
  summarizeSteps,
} from "../plan/format.js";

/** The result of any operation. Each has steps, and some have more. */
type AnyResult = Omit<Result, "steps"> & { steps: AnyStep[] } & Partial<
    Omit<DrainResult & RebalanceResult & MaintainResult & HealResult & SnapshotResult, "steps">
  >;
type AnyStep = Omit<StepResult, "action"> & { action: string };

/** How to print a result. */
export interface ResultFormatOptions extends PlanFormatOptions {
  /** Leaves out the steps that are done, for a reader who has watched them. */
  brief?: boolean;
}

export const OUTCOME_COLOURS: Record<Outcome, Colour> = {
  done: "green",
  failed: "red",
  reverted: "yellow",
  skipped: "dim",
  unknown: "red",
};

const named = (label: string, names: readonly string[] = []): string[] =>
  names.length > 0 ? [`${label}: ${printable(names.join(", "))}`] : [];

function formatFindings(result: AnyResult): string[] {
  const { verdicts = [], breaches = [], stranded = [], waiting = [], keptDisks } = result;
  return [
    ...verdicts
      .filter(({ verdict }) => verdict !== "migrate")
      .map(({ verdict, name, host, reason }) => printable(`${verdict.padEnd(6)} ${name} on ${host}: ${reason}`)),
    ...named("Still running there", result.remaining),
    ...breaches.map(({ host, name, reason }) =>
      printable(`Broken rule on ${host}${name ? `, ${name}` : ""}: ${reason}`),
    ),
    ...(result.waves ?? []).flatMap(({ hosts }, index) => named(`Wave ${index + 1}`, hosts)),
    ...named("Hosts done", result.done),
    ...named("Hosts done earlier", result.skipped),
    ...(result.snapshots ?? []).map(({ key, name, consistency }) =>
      printable(`Snapshot ${name} of ${key}: ${consistency}`),
    ),
    ...named("Fenced", result.fenced),
    ...stranded.map(({ key, reason }) => printable(`Cannot come back: ${key}: ${reason}`)),
    ...waiting.map(({ host, silentSince }) => printable(`Waiting: ${host} has been silent since ${silentSince}`)),
    ...keptDisks.map(({ key, name, sizeMiB, id }) =>
      printable(`Kept disk ${name} of ${key}: ${formatSize(sizeMiB)}, ${id}`),
    ),
  ];
}

function summarizeOutcomes({ steps, blocked }: AnyResult, paint: Paint): string {
  const others = (["failed", "reverted", "unknown", "skipped"] as const).flatMap((outcome) => {
    const { length } = steps.filter((step) => step.outcome === outcome);
    return length > 0 ? paint(OUTCOME_COLOURS[outcome], `${length} ${outcome}`) : [];
  });
  if (blocked.length > 0) others.push(paint("red", `${blocked.length} blocked`));
  const done = steps.filter(({ outcome }) => outcome === "done").length;
  return `${[`${done} of ${plural(steps.length, "step")} done`, ...others].join(", ")}.`;
}

function formatPruning({ dryRun, removed, kept }: PruneResult, options: ResultFormatOptions): string {
  const describe = ({ id, host, sizeMiB }: StoredImage): string =>
    `${id}${host ? ` on ${host}` : ""}, ${formatSize(sizeMiB)}`;
  const sections = [
    removed.map((image) => printable(`- image ${describe(image)}`)),
    kept.map((image) => printable(`Kept ${describe(image)}: ${image.neededBy}`)),
  ];
  return layOut(sections, `${dryRun ? "Would remove" : "Removed"} ${removed.length}, keeping ${kept.length}.`, options);
}

/**
 * The result of any operation, or of its dry run, as text for people. An `ApplyError` has one as its `result`.
 *
 * @example
 * ```ts
 * import { type Cluster, formatResult } from "drover";
 * declare const cluster: Cluster;
 *
 * console.log(formatResult(await cluster.drain("hv2", { dryRun: true })));
 * ```
 */
export function formatResult(result: AnyResult | PruneResult, options: ResultFormatOptions = {}): string {
  if (result instanceof Object && "removed" in result) return formatPruning(result, options);
  assertPrintable(result, "formatResult");
  const { paint, width } = styleOf(options);
  const hasBegun = result.steps.some(({ outcome }) => outcome !== "skipped");
  const withOutcome = (step: AnyStep): string[] => {
    const outcome = `  ${paint(OUTCOME_COLOURS[step.outcome], step.outcome)}`;
    return formatStep(step, { paint, width }, hasBegun ? { outcome, error: step.error?.message } : {});
  };
  const sections: Section[] = [
    result.steps.filter(({ outcome }) => !options.brief || outcome !== "done").flatMap(withOutcome),
    formatFindings(result),
    ...formatNotes(result, paint),
  ];
  const summary = hasBegun
    ? summarizeOutcomes(result, paint)
    : result.steps.length > 0
      ? `Nothing was changed. ${summarizeSteps(result, paint)}`
      : summarizeSteps(result, paint);
  return layOut(sections, summary, options);
}
