import assert from "node:assert/strict";
import { messageOf } from "../../base/errors.js";
import type { VmSpec } from "../../model/fleet.js";
import type { Vm } from "../../model/vm.js";
import type { Plan } from "../../plan/plan.js";
import type { DriverConformanceOptions, HandWork } from "./options.js";
import { type Check, STOPPED, type Trial, unlessRefused } from "./trial.js";

/** An operation that may cost a VM some of what it holds. */
interface Hazard {
  what: string;
  plan(): Promise<Pick<Plan, "steps" | "blocked">>;
  run(): Promise<unknown>;
}

async function hazardsFor(trial: Trial, vm: Vm): Promise<Hazard[]> {
  const { migrates, otherImage: image } = trial.options;
  const applying = (what: string, spec: Partial<VmSpec>): Hazard => ({
    what,
    plan: () => trial.cluster.plan(trial.fleet({ ...STOPPED, ...spec })),
    run: () => trial.apply({ ...STOPPED, ...spec }, true),
  });
  const deletion = {
    what: "a deletion",
    plan: () => trial.cluster.destroy(trial.name, { dryRun: true }),
    run: () => trial.cluster.destroy(trial.name),
  };
  return [
    ...(migrates ? [applying("a move", { placement: { host: await trial.otherHost(vm) } })] : []),
    ...(image ? [applying("a new image", { image })] : []),
    deletion,
  ];
}

const lossesIn = ({ steps }: Pick<Plan, "steps">): string[] => steps.flatMap(({ loses }) => loses);

async function checkHolding(trial: Trial, give: (vm: Vm) => Promise<HandWork>): Promise<void> {
  const vm = await trial.apply(STOPPED);
  const hazards = await hazardsFor(trial, vm);
  const usual: string[][] = [];
  for (const { plan } of hazards) usual.push(lossesIn(await plan()));
  let held = await give(vm);
  try {
    for (const [index, { what, plan, run }] of hazards.entries()) {
      const [current = vm] = await trial.cluster.vms({ fleet: trial.name });
      if (!(await held.exists())) {
        await held.undo?.();
        held = await give(current);
      }
      assert.ok(await held.exists(), "the lab did not set it up");
      const planned = await unlessRefused(plan());
      if (!planned) continue;
      const named = lossesIn(planned).filter((loss) => !usual[index]?.includes(loss));
      await run();
      if (await held.exists()) assert.deepEqual(named, [], `${what} named a loss that did not happen`);
      else assert.ok(named.length > 0, `${what} lost it, and the plan did not say so`);
    }
  } finally {
    await held.undo?.();
  }
}

async function checkFreshRootDisk(trial: Trial): Promise<void> {
  const { diskSize: size, rootDisk } = trial.options;
  const spec = { ...STOPPED, disks: size === undefined ? undefined : [{ name: "data", size, keep: true }] };
  const vm = await trial.apply(spec);
  await rootDisk?.write(vm, trial.name);
  assert.equal(await rootDisk?.read(vm), trial.name, "the lab did not write the disk");
  await trial.cluster.destroy(trial.name);
  assert.notEqual(await rootDisk?.read(await trial.apply(spec)), trial.name, "it has the deleted VM's root disk");
}

async function checkHandEdits(trial: Trial): Promise<void> {
  const vm = await trial.apply(STOPPED);
  const edits: [string, HandWork][] = [];
  const assertAllThere = async (after: string): Promise<void> => {
    for (const [name, edit] of edits) assert.ok(await edit.exists(), `${name} is gone after ${after}`);
  };
  try {
    for (const [name, make] of Object.entries(trial.options.handEdits ?? {})) edits.push([name, await make(vm)]);
    assert.deepEqual((await trial.cluster.plan(trial.fleet(STOPPED))).steps, [], "a hand edit was taken for drift");
    await trial.whileDisowned(vm, STOPPED, async () => {});
    await assertAllThere("an adoption");
    await trial.apply({ ...STOPPED, ...trial.options.larger });
    await assertAllThere("a resize");
  } finally {
    for (const [, edit] of edits) await edit.undo?.();
  }
}

async function checkSettings(trial: Trial): Promise<void> {
  await trial.apply(STOPPED);
  for (const [name, { spec, isInEffect, goesWhenUndeclared }] of Object.entries(trial.options.settings ?? {})) {
    const declared = { ...STOPPED, ...spec };
    const plan = await unlessRefused(trial.cluster.plan(trial.fleet(declared)));
    if (!plan) continue;
    const usual = (await trial.cluster.plan(trial.fleet(STOPPED))).warnings;
    const isWarnedOf = plan.warnings.some((warning) => !usual.includes(warning));
    assert.ok((await isInEffect(await trial.apply(declared))) || isWarnedOf, `${name} did not take effect`);
    if (goesWhenUndeclared) assert.ok(!(await isInEffect(await trial.apply(STOPPED))), `${name} outlasted its spec`);
  }
}

async function checkImpossible(trial: Trial): Promise<void> {
  const assertAllRefused = async (what: string): Promise<void> => {
    for (const [name, spec] of Object.entries(trial.options.impossible ?? {}))
      assert.ok(!(await unlessRefused(trial.cluster.plan(trial.fleet(spec)))), `${what} with ${name} was planned`);
  };
  await assertAllRefused("a new VM");
  await trial.apply();
  await assertAllRefused("a change");
}

async function checkWarning(trial: Trial): Promise<void> {
  const provoked = await trial.options.provokeWarning?.(await trial.apply(STOPPED));
  try {
    const said = await trial.cluster.destroy(trial.name).then(({ warnings }) => warnings.join("\n"), messageOf);
    assert.ok(provoked && said.includes(provoked.text), `the result does not say "${provoked?.text}", but "${said}"`);
  } finally {
    await provoked?.undo?.();
  }
}

/** Checks on VMs that people have changed by hand. All but one use a stopped VM, so that no guest has to boot. */
export const estateChecks = (options: DriverConformanceOptions): Check[] => [
  ...Object.entries(options.holdings ?? {}).map(([name, give]) => ({
    name: `keeps ${name}, or names its loss, or refuses to lose it`,
    run: (trial: Trial) => checkHolding(trial, give),
  })),
  { name: "gives a new VM a new root disk", run: checkFreshRootDisk, applies: Boolean(options.rootDisk) },
  { name: "leaves alone what is not declared", run: checkHandEdits, applies: Boolean(options.handEdits) },
  { name: "applies what is declared, or says why not", run: checkSettings, applies: Boolean(options.settings) },
  { name: "refuses in the plan what must fail", run: checkImpossible, applies: Boolean(options.impossible) },
  { name: "passes on the platform's warnings", run: checkWarning, applies: Boolean(options.provokeWarning) },
];
