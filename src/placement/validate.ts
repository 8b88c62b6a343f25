import * as z from "zod/mini";
import { type Problem, ValidationError } from "../base/errors.js";
import { callback, check, fields } from "../base/schema.js";
import { suggest } from "../base/text.js";
import type { Snapshot, Tolerance } from "./types.js";

type Call = "place" | "rebalance" | "resilience" | "maintenance";
type Entry = Record<string, unknown>;
type Report = (field: string, message: string) => void;

const SPREADS = ["require", "prefer", "none"] as const;
// Finding the closest name reads every host, and an error shows only its first problems.
const MOST_SUGGESTIONS = 50;

const isEntry = (value: unknown): value is Entry =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function checkSize(value: unknown, field: string, report: Report): void {
  if (value === undefined) report(field, "This is required. Give a number.");
  else if (typeof value !== "number" || !Number.isFinite(value)) report(field, "Expected a finite number.");
  else if (value < 0) report(field, `Expected at least 0, not ${value}.`);
}

function checkWord(value: unknown, field: string, report: Report): void {
  if (value != null && (typeof value !== "string" || value === "")) report(field, "Expected text that is not empty.");
}

function checkFlag(value: unknown, field: string, report: Report): void {
  if (value !== undefined && typeof value !== "boolean") report(field, "Expected true or false.");
}

/** Checks each entry of a list of named, sized things, and returns the names. */
function checkList(
  list: unknown,
  path: string,
  problems: Problem[],
  checkRest: (entry: Entry, report: Report) => void,
): Set<string> {
  const names = new Set<string>();
  if (!Array.isArray(list)) {
    problems.push({ path, message: "Expected a list." });
    return names;
  }
  let index = 0;
  const report: Report = (field, message) =>
    problems.push({ path: `${path}[${index}]${field && "."}${field}`, message });
  for (; index < list.length; index++) {
    const entry: unknown = list[index];
    if (!isEntry(entry)) {
      report("", "Expected an object.");
      continue;
    }
    const known = names.size;
    if (typeof entry.name !== "string" || entry.name === "") report("name", "This is required. Give text.");
    else if (names.add(entry.name).size === known) {
      report("name", `Duplicate name ${JSON.stringify(entry.name)}. Give each its own.`);
    }
    checkSize(entry.cpus, "cpus", report);
    checkSize(entry.memoryMiB, "memoryMiB", report);
    checkSize(entry.diskGiB, "diskGiB", report);
    checkRest(entry, report);
  }
  return names;
}

// Written by hand because a schema would cost more than the placing. Fields that are not ours pass, for custom strategies.
function checkSnapshot(snapshot: unknown, options: Entry, call: Call): Problem[] {
  if (!isEntry(snapshot)) return [{ path: "snapshot", message: "Expected an object with hosts and vms." }];
  const problems: Problem[] = [];
  const checked = new Set<unknown>();
  const checkTexts = (value: unknown, field: string, report: Report): void => {
    if (value === undefined || checked.has(value)) return;
    if (isEntry(value) && Object.values(value).every((text) => typeof text === "string")) checked.add(value);
    else report(field, "Expected an object whose values are text.");
  };
  const hosts = checkList(snapshot.hosts, "hosts", problems, (host, report) => {
    checkTexts(host.labels, "labels", report);
    checkFlag(host.cordoned, "cordoned", report);
  });
  const checkHost = (value: unknown, field: string, report: Report): void => {
    if (typeof value !== "string") report(field, "Expected the name of a host.");
    else if (!hosts.has(value)) {
      const hint = problems.length < MOST_SUGGESTIONS ? ` ${suggest(value, [...hosts])}` : "";
      report(field, `Unknown host ${JSON.stringify(value)}.${hint}`);
    }
  };
  const vms = checkList(snapshot.vms, "vms", problems, (vm, report) => {
    if (vm.host != null) checkHost(vm.host, "host", report);
    if (vm.pin != null) checkHost(vm.pin, "pin", report);
    checkWord(vm.group, "group", report);
    checkWord(vm.spreadOver, "spreadOver", report);
    checkWord(vm.together, "together", report);
    checkTexts(vm.hostLabels, "hostLabels", report);
    checkTexts(vm.excluded, "excluded", report);
    checkFlag(vm.movable, "movable", report);
    checkFlag(vm.failover, "failover", report);
    checkFlag(vm.stopped, "stopped", report);
    if (vm.spread !== undefined && !SPREADS.some((spread) => spread === vm.spread)) {
      report("spread", 'Expected "require" or "prefer" or "none".');
    }
  });
  const report: Report = (field, message) => problems.push({ path: `options.${field}`, message });
  const listed = (field: string, owner: Call): [string, unknown][] => {
    const list = call === owner ? options[field] : undefined;
    return Array.isArray(list) ? list.map((item, index) => [`${field}[${index}]`, item]) : [];
  };
  for (const [field, host] of [...listed("drain", "rebalance"), ...listed("hosts", "maintenance")]) {
    checkHost(host, field, report);
  }
  for (const [field, vm] of listed("stop", "maintenance")) {
    if (typeof vm !== "string" || !vms.has(vm)) report(field, "Expected the name of a VM of the snapshot.");
  }
  // A mistyped label would make each host a zone of its own, and so call a cluster safe that is not.
  const label = call === "resilience" && isEntry(options.tolerate) ? options.tolerate.label : undefined;
  if (typeof label === "string" && problems.length === 0 && hosts.size > 0) {
    const labels = new Set((snapshot.hosts as Entry[]).flatMap((host) => Object.keys(host.labels ?? {})));
    if (!labels.has(label)) report("tolerate.label", `No host has this label. ${suggest(label, [...labels])}`);
  }
  return problems;
}

export const toleranceSchema = (): z.ZodMiniType<Tolerance> =>
  z.union([fields({ hosts: z.int().check(z.gte(1)) }), fields({ label: z.string().check(z.minLength(1)) })], {
    error: 'Expected { hosts: 1 } or { label: "rack" }.',
  });

function buildSchemas(): Record<Call | "named" | "custom", z.ZodMiniType> {
  const ratio = z.optional(z.number().check(z.positive()));
  const amount = z.optional(z.number().check(z.nonnegative()));
  const constraints = {
    spread: z.optional(z.enum(SPREADS)),
    overcommit: z.optional(fields({ cpus: ratio, memory: ratio, disk: ratio })),
    reserve: z.optional(fields({ cpus: amount, memoryMiB: amount, diskGiB: amount })),
    floors: z.optional(z.record(z.string(), z.int().check(z.nonnegative()))),
  };
  const resilience = {
    ...constraints,
    effort: z.optional(z.enum(["quick", "thorough"])),
    tolerate: z.optional(toleranceSchema()),
  };
  const common = {
    ...resilience,
    seed: z.optional(z.union([z.number(), z.string()], { error: "Expected a finite number or text." })),
  };
  const named = z.enum(["least-loaded", "round-robin", "random", "pack"]);
  const custom = fields({ filter: z.optional(callback()), score: z.optional(callback()) });
  const unchecked = z.optional(z.unknown());
  return {
    named,
    custom,
    resilience: fields(resilience),
    maintenance: fields({
      ...constraints,
      hosts: z.optional(z.array(z.unknown())),
      stop: z.optional(z.array(z.unknown())),
      atOnce: z.optional(
        z.union([z.int().check(z.gte(1)), z.literal("auto")], { error: 'Expected a number or "auto".' }),
      ),
    }),
    place: fields({ ...common, strategy: unchecked, after: z.optional(z.string()) }),
    rebalance: fields({
      ...common,
      maxMoves: z.optional(
        z.union([z.int().check(z.nonnegative()), z.literal(Number.POSITIVE_INFINITY)], {
          error: "Expected a whole number.",
        }),
      ),
      drain: z.optional(z.array(z.unknown())),
      balance: z.optional(z.boolean()),
    }),
  };
}

let schemas: ReturnType<typeof buildSchemas> | undefined;

/** Throws one `ValidationError` with every fault of the snapshot and the options. */
export function validate(kind: Call, snapshot: Snapshot, options: object): void {
  schemas ??= buildSchemas();
  const problems = [
    ...checkSnapshot(snapshot, isEntry(options) ? options : {}, kind),
    ...check(schemas[kind], options, "options").problems,
  ];
  const strategy = isEntry(options) && kind === "place" ? options.strategy : undefined;
  if (strategy !== undefined && typeof strategy !== "function") {
    problems.push(...check(isEntry(strategy) ? schemas.custom : schemas.named, strategy, "options.strategy").problems);
  }
  if (problems.length > 0) throw new ValidationError("The placement input", problems);
}
