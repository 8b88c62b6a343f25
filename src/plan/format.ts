import { ValidationError } from "../base/errors.js";
import { isPlainObject, type Json } from "../base/json.js";
import { wrapText } from "../base/layout.js";
import { type Colour, isTerminal, type Paint, painter } from "../base/paint.js";
import { plural, printable } from "../base/text.js";
import type { Change } from "../model/change.js";
import type { Action, Plan, PlannedRollout, Step } from "./plan.js";

/** How to print. */
export interface FormatOptions {
  /** By default, only if standard output is a terminal and `NO_COLOR` is not set. */
  color?: boolean;
}

/** Some operations have actions of their own. */
type AnyStep = Omit<Step, "action"> & { action: string };

type Printable = Pick<Plan, "blocked" | "warnings" | "leftOut"> & { steps: readonly AnyStep[] };

/** Lines that stand together. */
export type Section = string[];

const LOOKS: Record<Action, [sign: string, colour: Colour]> = {
  create: ["+", "green"],
  adopt: ["=", "green"],
  update: ["~", "yellow"],
  migrate: [">", "cyan"],
  replace: ["!", "red"],
  delete: ["-", "red"],
};
const LONGEST_VALUE = 80;

function show(value: Json): string {
  const text = value === null ? "none" : typeof value === "string" ? value || '""' : JSON.stringify(value);
  return printable(text.length > LONGEST_VALUE ? `${text.slice(0, LONGEST_VALUE - 1)}…` : text);
}

export function formatChange({ field, from, to }: Change): string {
  if (field === "unfinished") return `finishes ${show(from)}`;
  return `${printable(field)}: ${show(from)} → ${show(to)}`;
}

/** Nested settings as `cloudInit.user ops`. A create already names its pools and its pin. */
function formatSettings({ action, sets = {} }: AnyStep): string {
  const flatten = ([field, value]: [string, Json]): string[] => {
    if (isPlainObject(value)) return Object.entries(value).flatMap(([part, it]) => flatten([`${field}.${part}`, it]));
    const text = Array.isArray(value) ? value.join(", ") : String(value);
    return value === null ? [] : [printable(`${field} ${text || "none"}`)];
  };
  const shown = Object.entries(sets).filter(
    ([field]) => action !== "create" || !/^(pools\.|placement\.host$)/.test(field),
  );
  const settings = shown.flatMap(flatten).join(" · ");
  return settings && `sets: ${settings}`;
}

const INDENT = "    ";

interface Style {
  paint: Paint;
  width: number;
}

export function formatStep(
  step: AnyStep,
  { paint, width }: Style,
  end: { outcome?: string; error?: string } = {},
): string[] {
  const [sign, colour] = Object.hasOwn(LOOKS, step.action) ? LOOKS[step.action as Action] : (["*", "cyan"] as const);
  const name = step.key === step.name ? step.name : `${step.name} (key ${step.key})`;
  const host =
    step.host === null ? "" : ` ${step.changes.some(({ field }) => field === "host") ? "to" : "on"} ${step.host}`;
  const cost = { none: "", live: "  stays up", restart: paint("yellow", "  RESTART"), stop: paint("yellow", "  STOP") };
  const loss = step.loses.length > 0 ? paint("red", paint("bold", `  LOSES ${printable(step.loses.join(", "))}`)) : "";
  const details =
    step.action === "create"
      ? [step.changes.map(({ field, to }) => `${printable(field)} ${show(to)}`).join(" · ")]
      : step.changes.map(formatChange);
  const detail = (text: string): string[] => wrapText(INDENT + text, width, `${INDENT}  `);
  const headline = `${paint(colour, `${sign} ${printable(step.action).padEnd(7)}`)} ${paint("bold", printable(name))}`;
  return [
    ...wrapText(`${headline}${printable(host)}${cost[step.downtime]}${loss}${end.outcome ?? ""}`, width, "  "),
    ...[...details, formatSettings(step)].filter(Boolean).flatMap(detail),
    ...(step.reason === null ? [] : detail(`why: ${printable(step.reason)}`).map((line) => paint("dim", line))),
    ...(end.error?.split("\n") ?? []).flatMap((line) => detail(printable(line))).map((line) => paint("red", line)),
  ];
}

/** `[1, 2, 2, 2, 2]` reads as `1, 4 × 2`. */
function formatBatches(batches: readonly number[]): string {
  const runs: [size: number, count: number][] = [];
  for (const size of batches) {
    const last = runs.at(-1);
    if (last?.[0] === size) last[1]++;
    else runs.push([size, 1]);
  }
  return runs
    .map(([size, count]) => (count > 3 ? `${count} × ${size}` : Array(count).fill(size).join(", ")))
    .join(", ");
}

function formatRollout({ group, size, floor, window, batches, surge }: PlannedRollout): string {
  const facts = [
    floor > 0 ? `at least ${floor} of ${size} stay available` : "no floor",
    window > 0 && `up to ${window} at a time`,
    batches.length > 1 && `batches of ${formatBatches(batches)}`,
    surge > 0 && plural(surge, "spare"),
  ];
  return `${group === null ? "VMs outside groups" : `Group ${printable(group)}`}: ${facts.filter(Boolean).join("; ")}`;
}

export function summarizeSteps({ steps, blocked }: Printable, paint: Paint): string {
  if (steps.length === 0 && blocked.length === 0) return "No changes.";
  const count = (test: (step: AnyStep) => boolean): number => steps.filter(test).length;
  const [restarts, losses] = [count(({ downtime }) => downtime === "restart"), count(({ loses }) => loses.length > 0)];
  const facts = [
    ...[...new Set([...Object.keys(LOOKS), ...steps.map(({ action }) => action)])].map(
      (action) =>
        count((step) => step.action === action) && `${count((step) => step.action === action)} to ${printable(action)}`,
    ),
    restarts && paint("yellow", plural(restarts, "restart")),
    losses && paint("red", `${losses} with data loss`),
    blocked.length && paint("red", `${blocked.length} blocked`),
  ];
  return `Plan: ${facts.filter(Boolean).join(", ")}.`;
}

/** How to print a plan or a result. */
export interface PlanFormatOptions extends FormatOptions {
  /** Where lines wrap. By default at the terminal's width, and nowhere if standard output is not one. */
  width?: number;
  /** For a pull request: the summary in bold, and the rest in a code block, where no name or value counts as markup. */
  markdown?: boolean;
  /** A first line, such as the name of the fleet. */
  title?: string;
}

export function styleOf({ color, width, markdown }: PlanFormatOptions): Style {
  const columns = !markdown && isTerminal(process.stdout) && process.stdout.columns;
  return { paint: painter(markdown ? false : color), width: width ?? (columns || Number.POSITIVE_INFINITY) };
}

export function assertPrintable(value: Printable, call: string): void {
  if ([value?.steps, value?.blocked, value?.warnings].every(Array.isArray)) return;
  const message = "Expected a plan or a result. Is an await missing?";
  throw new ValidationError(`The call to ${call}`, [{ path: "", message }]);
}

export function formatNotes({ blocked, warnings, leftOut = [] }: Printable, paint: Paint): Section[] {
  return [
    blocked.map(
      ({ key, reason }) => `${paint("red", "? blocked")} ${paint("bold", printable(key))}: ${printable(reason)}`,
    ),
    leftOut.length > 0 ? [`Left out, and not known to be as declared: ${printable(leftOut.join(", "))}`] : [],
    warnings.map((warning) => `${paint("yellow", "Warning:")} ${printable(warning)}`),
  ];
}

/** Joins the sections and their summary. Lines that are too long wrap. */
export function layOut(sections: readonly Section[], summary: string, options: PlanFormatOptions): string {
  const { paint, width } = styleOf(options);
  const fit = (lines: Section): string => lines.flatMap((line) => wrapText(line, width, "  ")).join("\n");
  const title = options.title === undefined ? [] : [paint("bold", printable(options.title))];
  const blocks = [title, ...sections].filter(({ length }) => length > 0).map(fit);
  if (!options.markdown) return [...blocks, fit([summary])].join("\n\n");
  const body = blocks.join("\n\n");
  const fence = "`".repeat((body.match(/`+/g) ?? []).reduce((most, { length }) => Math.max(most, length + 1), 3));
  const heading = `**${summary.replace(/[^\w ,.:]|_/g, "")}**`;
  return body === "" ? heading : `${heading}\n\n${fence}diff\n${body}\n${fence}`;
}

/**
 * A plan as text for people. Names and values cannot drive the terminal.
 *
 * @example
 * ```ts
 * import { type Cluster, type Fleet, formatPlan } from "drover";
 * declare const cluster: Cluster, fleet: Fleet;
 *
 * console.log(formatPlan(await cluster.plan(fleet)));
 * ```
 */
export function formatPlan(plan: Plan, options: PlanFormatOptions = {}): string {
  assertPrintable(plan, "formatPlan");
  const style = styleOf(options);
  // The result of a dry run has no rollouts.
  const { steps, rollouts = [] } = plan;
  const sections = [
    steps.flatMap((step) => formatStep(step, style)),
    rollouts.map(formatRollout),
    ...formatNotes(plan, style.paint),
  ];
  return layOut(sections, summarizeSteps(plan, style.paint), options);
}
