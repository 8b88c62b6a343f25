import { DroverError } from "../../base/errors.js";
import { parseDuration } from "../../base/units.js";
import type { ExecResult } from "../../drivers/capabilities.js";
import type { DesiredGroup, DesiredVm } from "../../model/desired.js";
import type { VmHealth, VmProbe } from "../../model/probes.js";
import { probesOf } from "../../model/probes.js";
import type { Vm } from "../../model/vm.js";
import type { Member } from "../../plan/task.js";
import { LastingFault } from "../../rollout/gate.js";
import { runProbe } from "../../rollout/probe.js";
import type { Session } from "../session.js";
import { runInGuest } from "./exec.js";
import { lastLines, secretsOf } from "./guest-text.js";

const GUEST_PROBE_TIMEOUT = "1m";
const CONSOLE_LINES = 15;
const CONSOLE_TIMEOUT_MS = 15_000;

/** A VM to judge. */
export interface Patient {
  member: Member;
  view: Vm;
  /** Its group as it was declared, if the operation has that. */
  group: DesiredGroup | undefined;
}

const byKey = new WeakMap<DesiredGroup, Map<string, DesiredVm>>();

export function declaredIn(group: DesiredGroup | undefined, key: string): DesiredVm | undefined {
  if (!group) return undefined;
  const vms = byKey.get(group) ?? new Map([...group.members, ...group.spares].map((vm) => [vm.key, vm]));
  byKey.set(group, vms);
  return vms.get(key);
}

const quote = (text: string, count: number, { member, group }: Patient): string[] =>
  lastLines(text, count, secretsOf(group, declaredIn(group, member.key)));

const timeoutOf = ({ timeout, exec, cloudInit }: VmProbe): number =>
  parseDuration(timeout ?? (exec || cloudInit ? GUEST_PROBE_TIMEOUT : "5s"));

/** How long the probes may take together. */
export const patienceFor = (health: VmHealth | undefined): number =>
  probesOf(health).reduce((sum, probe) => sum + timeoutOf(probe), 0);

function unhealthy(what: string, { exitCode, stdout, stderr }: ExecResult, patient: Patient): DroverError {
  const said = quote(stderr.trim() || stdout, 1, patient).map((line) => `: ${line}`);
  return new DroverError("unhealthy", `${what} ended with ${exitCode}${said.join("")}.`);
}

/** It goes by the text, since releases of cloud-init differ in the exit code that they give for mere warnings. */
function judgeCloudInit(result: ExecResult, patient: Patient): void {
  const { stdout } = result;
  const status = /^status: (.+?)\s*$/m.exec(stdout)?.[1];
  // Set-ups often end by switching cloud-init off for later boots.
  if (status === "done" || (status === "disabled" && /cloud-init\.disabled|marker-file/.test(stdout))) return;
  if (status === undefined) throw unhealthy("cloud-init status", result, patient);
  if (status === "disabled")
    throw new LastingFault("cloud-init is disabled in the guest, as when it finds no data source.");
  if (status !== "error") throw new DroverError("unhealthy", `cloud-init is not done (${quote(status, 1, patient)}).`);
  const [, errors] =
    /^errors:(?! \[\])([\s\S]*?)(^\w+:|$(?![\s\S]))/m.exec(stdout) ?? /^detail:([\s\S]*)/m.exec(stdout) ?? [];
  throw new LastingFault(`cloud-init failed: ${quote(errors ?? stdout, 5, patient).join(" ")}`);
}

async function passes(session: Session, probe: VmProbe, patient: Patient, signal: AbortSignal): Promise<boolean> {
  const { runtime } = session;
  const { member, view, group } = patient;
  const { guest, driver, key } = member;
  if (probe.cloudInit || probe.exec) {
    const { command, input } = probe.exec ?? { command: ["cloud-init", "status", "--long"] };
    const run = {
      command,
      input,
      ssh: probe.ssh,
      timeoutMs: timeoutOf(probe),
      declared: declaredIn(group, key),
      signal,
    };
    const result = await runInGuest(session, member, run);
    if (probe.cloudInit) judgeCloudInit(result, patient);
    else if (result.exitCode !== 0) throw unhealthy(`The probe ${command[0]}`, result, patient);
    return true;
  }
  if (guest && runtime.driver(driver).probe)
    return session.read(driver, "a probe", async (it, context) => (await it.probe?.(guest, context)) ?? false);
  if (view.address === null && guest?.addressHint)
    throw new DroverError("unhealthy", `It has no address yet: ${guest.addressHint}.`);
  return runProbe(probe, view.address, { clock: runtime.clock, signal, dial: await runtime.routes.dialFor(probe) });
}

/** Asks each probe in turn. The first that does not pass gives its answer, or throws its reason. */
export async function checkHealth(
  session: Session,
  health: VmHealth,
  patient: Patient,
  signal: AbortSignal,
): Promise<boolean> {
  for (const probe of [health].flat()) {
    const answer = await (typeof probe === "function"
      ? probe(patient.view, { signal })
      : passes(session, probe, patient, signal));
    if (answer !== true) return answer;
  }
  return true;
}

/** The end of the VM's console, for the error of a failed gate. It is empty where there is none to be had. */
export async function quoteConsole(session: Session, patient: Patient): Promise<string> {
  const { guest, driver, key } = patient.member;
  const { console } = session.runtime.driver(driver).capabilities ?? {};
  if (!guest || !console) return "";
  const log = await session
    .attempt(driver, { what: `the boot log of ${key}`, timeoutMs: CONSOLE_TIMEOUT_MS }, (_, context) =>
      console.read(guest, context),
    )
    .catch(() => "");
  const lines = quote(log, CONSOLE_LINES, patient);
  return lines.length === 0 ? "" : ["\nIts console ends with:", ...lines].join("\n  ");
}
