import type { VmState } from "../../../model/vm.js";
import type { Found } from "../../observed.js";
import { redact } from "../api/errors.js";
import type { Server } from "../api/wire.js";
import { markIn } from "../labels.js";

const POWERED_ON = 1;
// Tasks during which the guest is down, or about to be, whatever its last known power state says.
const DOWN_TASK = /^(resize|rebuild|reboot|powering|shelving|unshelving|deleting|soft-deleting|suspending|pausing)/;

export const taskOf = (server: Server): string | undefined => server["OS-EXT-STS:task_state"] ?? undefined;
export const hostOf = (server: Server): string | null => server["OS-EXT-SRV-ATTR:host"] ?? null;
export const uidOf = (server: Server): string | undefined => markIn(server.metadata).mark?.uid;
export const faultOf = (server: Server): string => redact(server.fault?.message ?? "Nova gave no reason.");

export const isGone = (server: Server): boolean => server.status === "DELETED" || server.status === "SOFT_DELETED";
/** All that Nova knows of a server in a cell that is down. */
export const isStub = (server: Server): boolean => server.status === "UNKNOWN" && typeof server.name !== "string";
/** The task is briefly empty in the middle of a build. */
export const isIdle = (server: Server): boolean => !taskOf(server) && server.status !== "BUILD" && !isStub(server);
export const isShelved = (server: Server): boolean => server.status.startsWith("SHELVED");
export const awaitsVerdict = (server: Server): boolean => server.status === "VERIFY_RESIZE";
export const bootsFromVolume = (server: Server): boolean => !server.image;
/** Nova takes metadata and tags only in these states. */
export const takesMetadata = (server: Server): boolean =>
  ["active", "stopped", "paused", "suspended"].includes(server["OS-EXT-STS:vm_state"] ?? "");
export const isRescued = (server: Server): boolean => server.status === "RESCUE";
export const attachmentsOf = (server: Server): Server["os-extended-volumes:volumes_attached"] =>
  server["os-extended-volumes:volumes_attached"];
/** Its build failed, so it has never held data. */
export const neverRan = (server: Server): boolean =>
  server.status === "ERROR" && server["OS-SRV-USG:launched_at"] === null;

function powerOf(server: Server): VmState {
  if (server.status === "UNKNOWN" || /^(DOWN|UNKNOWN)$/.test(server.host_status ?? "")) return "unknown";
  if (DOWN_TASK.test(taskOf(server) ?? "")) return "stopped";
  const isOn = server["OS-EXT-STS:power_state"] === POWERED_ON;
  switch (server["OS-EXT-STS:vm_state"]) {
    case "active":
      return isOn || taskOf(server) ? "running" : "error";
    case "resized":
      return isOn ? "running" : "stopped";
    case "paused":
    case "suspended":
    case "rescued":
      return "paused";
    case "error":
      return "error";
    case "building":
    case "stopped":
    case "shelved":
    case "shelved_offloaded":
      return "stopped";
    default:
      return "unknown";
  }
}

/** What a server's status, task and power state come to. */
export function conditionOf(server: Server): Pick<Found, "state" | "phase" | "reason"> {
  const state = powerOf(server);
  if (!isIdle(server)) return { state, phase: "busy", reason: `Nova is at work on it (${taskOf(server) ?? "build"})` };
  if (isRescued(server)) return { state, phase: "busy", reason: "it is in rescue mode" };
  if (awaitsVerdict(server)) return { state, phase: "unconfirmed" };
  if (neverRan(server)) return { state, phase: "partial", reason: `its build failed: ${faultOf(server)}` };
  if (server.status === "ERROR") return { state, phase: "settled", reason: faultOf(server) };
  return { state, phase: "settled", ...(state === "unknown" && { reason: "its compute host does not report" }) };
}
