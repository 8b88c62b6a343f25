import * as z from "zod/mini";
import type { Problem } from "../base/errors.js";
import { isPlainObject } from "../base/json.js";
import { check, compiledOnceBusy, joinPath } from "../base/schema.js";
import { suggest } from "../base/text.js";
import type { Fleet, GroupSpec, MemberOverride, VmSpec, VmTemplate } from "./fleet.js";
import { fleetShape, groupShape, overrideShape, templateShape, vmShape } from "./fleet-schema.js";
import { LIMITS } from "./limits.js";

type Shape = Record<string, z.ZodMiniType>;
type Reader = (input: unknown, path: string) => unknown;

const anyList = z.array(z.unknown());

/** A fleet whose unreadable VMs and groups are holes, so that the others keep their positions. */
export interface SalvagedFleet extends Omit<Fleet, "vms" | "groups"> {
  vms?: (VmSpec | undefined)[];
  groups?: (SalvagedGroup | undefined)[];
}

export interface SalvagedGroup extends Omit<GroupSpec, "members" | "overrides"> {
  overrides?: [member: string, spec: MemberOverride | undefined][];
  members?: (VmSpec | undefined)[];
}

/** Keeps each valid field and reports the rest, so that later checks can add their faults to the same error. */
export function readFleet(input: unknown, problems: Problem[]): SalvagedFleet | undefined {
  function readObject<T>(
    shape: Shape,
    value: unknown,
    path: string,
    nested: Record<string, Reader> = {},
  ): T | undefined {
    if (!isPlainObject(value)) {
      problems.push({ path, message: "Expected an object." });
      return undefined;
    }
    const kept: Record<string, unknown> = {};
    for (const [field, given] of Object.entries("name" in shape ? { name: undefined, ...value } : value)) {
      if (given === undefined && field !== "name") continue;
      const at = joinPath(path, [field]);
      const schema = Object.hasOwn(shape, field) ? shape[field] : undefined;
      if (schema) kept[field] = (nested[field] ?? ((v) => readValue(schema, v, at)))(given, at);
      else problems.push({ path: at, message: `Unknown field. ${suggest(field, Object.keys(shape))}` });
    }
    return "name" in shape && kept.name === undefined ? undefined : (kept as T);
  }

  function readValue<T>(schema: z.ZodMiniType<T>, value: unknown, path: string): T | undefined {
    const checked = check(compiledOnceBusy(schema), value, path);
    for (const problem of checked.problems) problems.push(problem);
    return checked.value;
  }

  const listOf =
    (read: Reader): Reader =>
    (value, path) => {
      if (Array.isArray(value) && value.length > LIMITS.vms) {
        problems.push({ path, message: `The limit is ${LIMITS.vms} entries.` });
        return undefined;
      }
      return readValue(anyList, value, path)?.map((item, index) => read(item, `${path}[${index}]`));
    };
  const template: Reader = (value, path) => readObject<VmTemplate>(templateShape, value, path);
  const vms = listOf((value, path) => readObject<VmSpec>(vmShape, value, path));
  const overrides: Reader = (value, path) => {
    if (!isPlainObject(value)) return readObject({}, value, path);
    return Object.entries(value).map(([name, spec]) => [name, readObject(overrideShape, spec, joinPath(path, [name]))]);
  };
  const groups = listOf((value, path) =>
    readObject<GroupSpec>(groupShape, value, path, { vm: template, members: vms, overrides }),
  );
  return readObject<SalvagedFleet>(fleetShape, input, "", { defaults: template, vms, groups });
}
