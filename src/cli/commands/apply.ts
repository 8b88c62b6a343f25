import { writeFile } from "node:fs/promises";
import { type Command, Option } from "commander";
import { type AllowDataLoss, assertLossAllowed, formatPlan, isDroverError, type Plan, type Result } from "drover";
import { loadPlan } from "drover/yaml";
import type { App, Project } from "../app.js";
import { settle, showResult } from "../change.js";
import { refuse } from "../failure.js";
import {
  type ChangeFlags,
  filePath,
  fleetOption,
  type LossFlags,
  noteOption,
  permissionsOf,
  repeated,
  subcommand,
  withLossFlags,
  yesOption,
} from "../flags.js";
import { joinPlans, joinResults, showEach, splitPlan } from "../plans.js";
import { confirm, EXIT, type Reply, styleFor, toJson } from "../terminal.js";

interface ScopeFlags extends LossFlags {
  fleet?: string;
  group?: string[];
  key?: string[];
}

interface PlanFlags extends ScopeFlags {
  out?: string;
  markdown?: boolean;
  detailedExitcode?: boolean;
}

interface ApplyFlags extends ScopeFlags, ChangeFlags {
  plan?: string;
}

async function planFleets({ cluster, fleets, signal }: Project, flags: ScopeFlags): Promise<Map<string, Plan>> {
  const { fleet: name, group: groups, key: keys } = flags;
  const only = (groups ?? keys) && { groups, keys };
  const isAll = !only && name === undefined;
  const chosen = isAll ? await fleets.all() : [await fleets.one({ fleet: name, group: groups?.[0], key: keys?.[0] })];
  if (chosen.length === 0) refuse("The configuration lists no fleet. Add its file to fleets.");
  const plans = new Map<string, Plan>();
  for (const fleet of chosen) plans.set(fleet.name, await cluster.plan(fleet, { only, signal }));
  return plans;
}

async function plan(project: Project, flags: PlanFlags): Promise<Reply> {
  const allowed = await permissionsOf(flags);
  const plans = await planFleets(project, flags);
  const data = joinPlans(plans);
  if (flags.out) await writeFile(flags.out, toJson(data));
  const style = flags.markdown ? { markdown: true } : project.style;
  const text = showEach(plans, (it, title) => formatPlan(it, { ...style, title }));
  try {
    assertLossAllowed(data, allowed ?? true);
  } catch (error) {
    return { data, text, error };
  }
  const hasChanges = flags.detailedExitcode && data.steps.length > 0;
  return { data, text, exitCode: data.blocked.length > 0 ? EXIT.failure : hasChanges ? EXIT.attention : EXIT.success };
}

/** A blocked key holds up only its own fleet. Any other failure leaves the later fleets as they are. */
async function applyInTurn(
  app: App,
  { cluster, fleets, signal }: Project,
  plans: ReadonlyMap<string, Plan>,
  options: { allowDataLoss: AllowDataLoss | undefined; note: string | undefined },
): Promise<Reply> {
  const results = new Map<string, Result>();
  let error: unknown;
  for (const [name, plan] of plans) {
    const steps = plan.steps.map((step) => ({ ...step, outcome: "skipped" as const }));
    results.set(name, { vms: [], steps, blocked: plan.blocked, warnings: [], keptDisks: [] });
    if (error && !isDroverError(error, "blocked")) continue;
    try {
      const ending = await settle(cluster.apply(await fleets.named(name), { ...options, plan, signal }));
      results.set(name, ending.result);
      error = ending.error ?? error;
    } catch (refusal) {
      if (results.size === 1) throw refusal;
      error = refusal;
    }
  }
  return { data: joinResults(results), text: showEach(results, (it, title) => showResult(app, it, title)), error };
}

async function apply(app: App, project: Project, flags: ApplyFlags): Promise<Reply> {
  const { stderr } = app.streams;
  const allowDataLoss = await permissionsOf(flags);
  const plans = flags.plan ? splitPlan(await loadPlan(flags.plan)) : await planFleets(project, flags);
  if (plans.size === 0) refuse("The saved plan names no fleet. Make it with drover plan --out.");
  for (const name of plans.keys()) await project.fleets.named(name);
  const whole = joinPlans(plans);
  if (whole.steps.length > 0) {
    stderr.write(`${showEach(plans, (it, title) => formatPlan(it, { ...styleFor(stderr), title }))}\n\n`);
    assertLossAllowed(whole, allowDataLoss);
    if (!flags.yes) await confirm(app.streams, "Apply this plan?");
  }
  return applyInTurn(app, project, plans, { allowDataLoss, note: flags.note });
}

const withScopeFlags = (command: Command): Command =>
  withLossFlags(
    command
      .addOption(fleetOption())
      .option("--group <name>", "only this group; can be repeated", repeated)
      .option("--key <key>", "only this VM; can be repeated", repeated),
  );

export function addApply(program: Command, app: App): void {
  const planExamples = ["plan", "plan --out plan.json --markdown > plan.md", "plan --detailed-exitcode"];
  withScopeFlags(subcommand(program, "plan", "Show what apply would do", ...planExamples))
    .option("--out <file>", "also save the plan, for apply --plan", filePath)
    .option("--markdown", "print it for a pull request")
    .option("--detailed-exitcode", "exit with 2 if there are changes")
    .action((flags: PlanFlags) => app.open((project) => plan(project, flags)));

  const applyExamples = [
    "apply",
    "apply --plan plan.json --yes --note 'commit 4f2a'",
    "apply --group web --allow-data-loss '{ group: web, rootDisk: true }'",
  ];
  const saved = new Option("--plan <file>", "do no more than this saved plan").argParser(filePath);
  withScopeFlags(subcommand(program, "apply", "Make the fleets as they are declared", ...applyExamples))
    .addOption(saved.conflicts(["fleet", "group", "key"]))
    .addOption(yesOption())
    .addOption(noteOption())
    .action((flags: ApplyFlags) => app.open((project) => apply(app, project, flags)));
}
