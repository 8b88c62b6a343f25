import * as z from "zod/mini";
import { ValidationError } from "../../base/errors.js";
import { parse } from "../../base/schema.js";
import type { Fleet } from "../../model/fleet.js";
import { planMigrate } from "../../plan/hosts/migrate.js";
import { planMoves } from "../../plan/hosts/rebalance.js";
import { readRehearsal } from "../../plan/review.js";
import { isMarked } from "../../plan/state/presence.js";
import { guestsOf } from "../../plan/state/world.js";
import type { Result } from "../result.js";
import type { Runtime } from "../runtime.js";
import { checkOptions, flag, reviewShape, word } from "./call-options.js";
import { assertAnswering } from "./cordon.js";
import { declareFleets, moveOptionsShape, operate } from "./host-operation.js";
import type { ClusterRebalanceOptions, MigrateOptions, RebalanceResult } from "./host-types.js";
import { declare } from "./plan-fleet.js";

export async function migrate(
  runtime: Runtime,
  fleet: Fleet | string,
  key: string,
  to: string,
  options: MigrateOptions = {},
): Promise<Result> {
  checkOptions("migrate", options, reviewShape);
  const declared = typeof fleet === "string" ? undefined : declare(fleet);
  if (declared?.problems.length) throw new ValidationError("The fleet", declared.problems);
  const request = { fleet: declared?.fleet.name ?? fleet, key, to };
  const names = parse(z.object({ fleet: word, key: word, to: word }), request, "The call to migrate");
  return operate(runtime, {
    ...options,
    reviewed: readRehearsal(options.plan),
    declared: declared ? [declared.fleet] : [],
    fleets: [names.fleet],
    fleetsIn(world) {
      assertAnswering("migrate", [to], world);
      return [];
    },
    plan: (roster) => planMigrate(roster, { ...names, placement: runtime.settings.placement }),
    describe: () => ({}),
  });
}

export async function rebalance(runtime: Runtime, options: ClusterRebalanceOptions = {}): Promise<RebalanceResult> {
  checkOptions("rebalance", options, {
    ...moveOptionsShape(),
    ...reviewShape,
    maxMoves: z.optional(z.int().check(z.nonnegative())),
    balance: flag,
    effort: z.optional(z.enum(["quick", "thorough"])),
    allowRestart: flag,
  });
  const {
    maxMoves = Number.POSITIVE_INFINITY,
    balance,
    effort,
    allowRestart = false,
    dryRun,
    movesPerHost,
    signal,
  } = options;
  const { placement } = runtime.settings;
  return operate(runtime, {
    declared: declareFleets(options.fleets),
    reviewed: readRehearsal(options.plan),
    dryRun,
    movesPerHost,
    signal,
    fleetsIn: (world) =>
      guestsOf(world)
        .filter(isMarked)
        .map(({ mark }) => mark.fleet),
    plan: (roster) => planMoves(roster, { maxMoves, balance, effort, allowRestart, placement }),
    describe: ({ breaches }) => ({ breaches }),
  });
}
