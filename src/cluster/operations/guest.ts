import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { mapLimited } from "../../base/concurrency.js";
import { DroverError, messageOf, throwIfAborted } from "../../base/errors.js";
import { durationSchema, parse } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import { type Duration, parseDuration } from "../../base/units.js";
import { withDeadline } from "../../base/wait.js";
import type { ExecResult } from "../../drivers/capabilities.js";
import type { DesiredFleet, DesiredGroup } from "../../model/desired.js";
import type { Fleet } from "../../model/fleet.js";
import { commandSchema, inputSchema } from "../../model/probes.js";
import type { Vm } from "../../model/vm.js";
import type { Present } from "../../plan/hosts/roster.js";
import type { Census } from "../../plan/state/census.js";
import { type Member, memberOf } from "../../plan/task.js";
import { runInGuest } from "../guest/exec.js";
import { checkHealth, declaredIn, patienceFor } from "../guest/health.js";
import { toVm } from "../observe/views.js";
import { survey } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { type Session, type SessionScope, withSession } from "../session.js";
import { checkOptions, word } from "./call-options.js";
import { membersOf } from "./list.js";
import { readFleet } from "./plan-fleet.js";

const PROBES_AT_ONCE = 64;
const LEAST_PATIENCE_MS = 30_000;

/** A VM with the answer of its group's health probe. */
export interface VmStatus extends Vm {
  /** `null` without a probe. */
  healthy: boolean | null;
  /** Why it is not healthy, or why that is not known. */
  reason: string | null;
}

/** The options of `cluster.exec`. */
export interface ExecOptions extends CallOptions {
  /** The program's standard input, up to 1 MiB. */
  input?: string | undefined;
  /** Default 1m. The program is not stopped when it is over. */
  timeout?: Duration | undefined;
  /** The options of `drover/ssh`, for a guest without an agent. */
  ssh?: object | undefined;
}

const groupOf = (declared: DesiredFleet | undefined, { key, guest, record }: Member): DesiredGroup | undefined =>
  declared?.groups.find((group) => declaredIn(group, key)) ??
  declared?.groups.find(({ name }) => name === ((guest?.mark ?? record?.mark)?.group ?? null));

function looking(fleet: string, key: string | undefined, { signal }: CallOptions): SessionScope {
  const needsAddresses: SessionScope["needsAddresses"] = ({ mark }) =>
    mark?.fleet === fleet && mark.key === (key ?? mark.key);
  return { fleets: [fleet], readOnly: true, needsAddresses, signal };
}

async function statusOf(
  session: Session,
  census: Census,
  member: Member,
  group: DesiredGroup | undefined,
): Promise<VmStatus> {
  const view = toVm(member);
  const health = group?.policy.health;
  const presence = census.byKey.get(member.key);
  const doubt = presence && "reason" in presence ? presence.reason : null;
  if (!health) {
    const isBlind = !group && member.guest?.mark?.rules.probed;
    const hint = isBlind ? "Its group has a health probe. Give the fleet's declaration to have it run." : null;
    return { ...view, healthy: null, reason: doubt ?? hint };
  }
  if (view.state !== "running")
    return { ...view, healthy: false, reason: doubt ?? `It is not running (${view.state}).` };
  const { runtime, signal } = session;
  const deadline = {
    clock: runtime.clock,
    signal,
    timeoutMs: LEAST_PATIENCE_MS + patienceFor(health),
    what: "the health check",
  };
  try {
    const answer = await withDeadline(deadline, (inner) =>
      checkHealth(session, health, { member, view, group }, inner),
    );
    return { ...view, healthy: answer === true, reason: answer === true ? null : "The health check did not pass." };
  } catch (error) {
    throwIfAborted(signal);
    return { ...view, healthy: false, reason: messageOf(error) };
  }
}

export async function status(runtime: Runtime, fleet: Fleet | string, options: CallOptions = {}): Promise<VmStatus[]> {
  checkOptions("status", options);
  const { name, declared } = readFleet(fleet);
  return withSession(runtime, looking(name, undefined, options), async (session) => {
    const census = (await survey(session)).censuses.get(name) as Census;
    return mapLimited(membersOf([census]), PROBES_AT_ONCE, (member) =>
      statusOf(session, census, member, groupOf(declared, member)),
    );
  });
}

function withVm<T>(
  runtime: Runtime,
  fleet: string,
  key: string,
  options: CallOptions,
  work: (session: Session, member: Present) => Promise<T>,
): Promise<T> {
  parse(word, key, "The VM's key");
  return withSession(runtime, looking(fleet, key, options), async (session) => {
    const { byKey, doubt } = (await survey(session)).censuses.get(fleet) as Census;
    const presence = byKey.get(key);
    if (presence?.status === "present")
      return work(session, { ...memberOf(presence.guest, presence.record), guest: presence.guest });
    const reason = presence ? "reason" in presence && presence.reason : doubt;
    const code = presence?.status === "conflict" ? "conflict" : "unreachable";
    if (reason) throw new DroverError(code, `${key} cannot be reached. ${reason}`, { vm: key });
    const others = [...byKey.keys()].filter((other) => other !== key);
    throw new DroverError("not-found", `The fleet "${fleet}" has no VM "${key}". ${suggest(key, others)}`, { vm: key });
  });
}

export async function bootLog(
  runtime: Runtime,
  fleet: Fleet | string,
  key: string,
  options: CallOptions = {},
): Promise<string> {
  checkOptions("bootLog", options);
  return withVm(runtime, readFleet(fleet).name, key, options, async (session, { driver, guest }) => {
    const { console } = runtime.driver(driver).capabilities ?? {};
    if (console) return session.read(driver, `the boot log of ${key}`, (_, context) => console.read(guest, context));
    const message = `The driver "${driver}" cannot read a boot log. Open the console of ${guest.name} on the platform.`;
    throw new DroverError("unsupported", message, { vm: key });
  });
}

export async function exec(
  runtime: Runtime,
  fleet: Fleet | string,
  key: string,
  command: readonly string[],
  options: ExecOptions = {},
): Promise<ExecResult> {
  const ssh = z.optional(z.record(z.string(), z.unknown()));
  checkOptions("exec", options, { input: z.optional(inputSchema), timeout: z.optional(durationSchema), ssh });
  parse(commandSchema, command, "The command");
  await runtime.routes.check(options);
  const { name, declared } = readFleet(fleet);
  return withVm(runtime, name, key, options, async (session, member) => {
    const { state } = member.guest;
    if (state !== "running")
      throw new DroverError("unsupported", `${key} is not running (${state}), so nothing was run. Start it first.`, {
        vm: key,
      });
    const timeoutMs = parseDuration(options.timeout ?? "1m");
    const vm = declaredIn(groupOf(declared, member), key);
    return runInGuest(session, member, { command, input: options.input, ssh: options.ssh, timeoutMs, declared: vm });
  });
}
