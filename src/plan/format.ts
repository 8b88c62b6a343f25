import { isPlainObject, type Json } from "../base/json.js";
import { type Colour, isTerminal, type Paint, painter } from "../base/paint.js";
import { plural, printable } from "../base/text.js";
import type { Change } from "../model/change.js";
import type { Action, Plan, PlannedRollout, Step } from "./plan.js";

/** How to print. */
export interface FormatOptions {
  /** By default, only if standard output is a terminal and `NO_COLOR` is not set. */
  color?: boolean;
}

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

function formatChange({ field, from, to }: Change): string {
  if (field === "unfinished") return `finishes ${show(from)}`;
  return `${printable(field)}: ${show(from)} → ${show(to)}`;
}

/** Nested settings as `cloudInit.user ops`. A create already names its pools and its pin. */
function formatSettings({ action, sets = {} }: Step): string {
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

/** Breaks indented text at spaces. Nothing is cut, so a word that is too long overruns. */
function wrapDetail(text: string, width: number): string[] {
  const [first = "", ...words] = text.split(" ");
  const lines = [INDENT + first];
  for (const word of words) {
    const longer = `${lines.at(-1)} ${word}`;
    if (longer.length <= width) lines[lines.length - 1] = longer;
    else lines.push(`${INDENT}  ${word}`);
  }
  return lines;
}

function formatStep(step: Step, paint: Paint, width: number): string[] {
  const [sign, colour] = LOOKS[step.action];
  const name = step.key === step.name ? step.name : `${step.name} (key ${step.key})`;
  const host =
    step.host === null ? "" : ` ${step.changes.some(({ field }) => field === "host") ? "to" : "on"} ${step.host}`;
  const cost = { none: "", live: "  stays up", restart: paint("yellow", "  RESTART"), stop: paint("yellow", "  STOP") };
  const loss = step.loses.length > 0 ? paint("red", paint("bold", `  LOSES ${printable(step.loses.join(", "))}`)) : "";
  const details =
    step.action === "create"
      ? [step.changes.map(({ field, to }) => `${printable(field)} ${show(to)}`).join(" · ")]
      : step.changes.map(formatChange);
  const why = step.reason === null ? [] : wrapDetail(`why: ${printable(step.reason)}`, width);
  return [
    `${paint(colour, `${sign} ${step.action.padEnd(7)}`)} ${paint("bold", printable(name))}${printable(host)}${cost[step.downtime]}${loss}`,
    ...[...details, formatSettings(step)].filter(Boolean).flatMap((line) => wrapDetail(line, width)),
    ...why.map((line) => paint("dim", line)),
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

function summarize({ steps, blocked }: Plan, paint: Paint): string {
  if (steps.length === 0 && blocked.length === 0) return "No changes.";
  const count = (test: (step: Step) => boolean): number => steps.filter(test).length;
  const [restarts, losses] = [count(({ downtime }) => downtime === "restart"), count(({ loses }) => loses.length > 0)];
  const facts = [
    ...Object.keys(LOOKS).map(
      (action) => count((step) => step.action === action) && `${count((step) => step.action === action)} to ${action}`,
    ),
    restarts && paint("yellow", plural(restarts, "restart")),
    losses && paint("red", `${losses} with data loss`),
    blocked.length && paint("red", `${blocked.length} blocked`),
  ];
  return `Plan: ${facts.filter(Boolean).join(", ")}.`;
}

/** How to print a plan. */
export interface PlanFormatOptions extends FormatOptions {
  /** Where a step's details wrap. By default at the terminal's width, and nowhere if standard output is not one. */
  width?: number;
}

/** A plan as text for people. Names and values cannot drive the terminal. */
export function formatPlan(plan: Plan, options: PlanFormatOptions = {}): string {
  const { width = (isTerminal(process.stdout) && process.stdout.columns) || Number.POSITIVE_INFINITY } = options;
  const paint = painter(options.color);
  const sections = [
    plan.steps.flatMap((step) => formatStep(step, paint, width)),
    plan.rollouts.map(formatRollout),
    plan.blocked.map(
      ({ key, reason }) => `${paint("red", "? blocked")} ${paint("bold", printable(key))}: ${printable(reason)}`,
    ),
    plan.warnings.map((warning) => `${paint("yellow", "Warning:")} ${printable(warning)}`),
    [summarize(plan, paint)],
  ];
  return sections
    .filter(({ length }) => length > 0)
    .map((lines) => lines.join("\n"))
    .join("\n\n");
}
