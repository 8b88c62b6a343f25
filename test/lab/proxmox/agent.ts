import type { Call, Routes } from "./access.js";
import { nicsOf, permitted } from "./runtime.js";
import type { Guest } from "./state.js";
import { badParameters, Failure, parseProperties } from "./syntax.js";

const hasAgent = ({ config }: Guest): boolean => parseProperties(config.agent ?? "0", "enabled").enabled === "1";

export const agentAnswers = (guest: Guest): boolean =>
  hasAgent(guest) && guest.status === "running" && guest.agent !== "silent";

function reach(call: Call, privilege: string): Guest {
  const guest = permitted(call, call.cluster.settings.version === "9" ? `VM.GuestAgent.${privilege}` : "VM.Monitor");
  if (!hasAgent(guest)) throw new Failure("No QEMU guest agent configured");
  if (guest.status === "stopped") throw new Failure(`VM ${guest.vmid} is not running`);
  if (!agentAnswers(guest)) throw new Failure("QEMU guest agent is not running");
  return guest;
}

function interfaces(guest: Guest): unknown {
  const own = nicsOf(guest).map(([key, nic]) => {
    const index = Number(key.slice(3));
    const { ip = "dhcp" } = parseProperties(guest.config[`ipconfig${index}`] ?? "");
    const lease = `198.18.${((guest.vmid >> 8) + index * 64) % 256}.${guest.vmid % 256}`;
    const mac = nic.split(/[=,]/)[1]!.toLowerCase();
    return { name: `eth${index}`, mac, addresses: [ip === "dhcp" ? lease : ip.split("/")[0]!, "fe80::1"] };
  });
  const loopback = { name: "lo", mac: "00:00:00:00:00:00", addresses: ["127.0.0.1", "::1"] };
  const result = [loopback, ...(Array.isArray(guest.agent) ? guest.agent : own)].map(({ name, mac, addresses }) => ({
    name,
    "hardware-address": mac,
    "ip-addresses": addresses.map((ip) => ({
      "ip-address": ip,
      "ip-address-type": ip.includes(":") ? "ipv6" : "ipv4",
    })),
  }));
  return { result };
}

/** Perl passes each character on as one byte, and dies of any that does not fit. */
function asBytes(text: string): string {
  if ([...text].some((character) => character > "\xff")) throw new Failure("Wide character in subroutine entry");
  return Buffer.from(text, "latin1").toString();
}

function exec(call: Call): unknown {
  const guest = reach(call, "Unrestricted");
  const { cluster, lists, params } = call;
  const input = params["input-data"];
  if (input && input.length > 65_536) throw badParameters({ "input-data": "value may only be 65536 characters long" });
  if (guest.refusesExec) throw new Failure("Agent error: Command guest-exec has been disabled");
  const outcome = cluster.runProgram(guest, (lists.command ?? []).map(asBytes), input && asBytes(input));
  if (!outcome)
    throw new Failure(
      "Agent error: Guest agent command failed, error was 'Failed to execute child process (No such file or directory)'",
    );
  return { pid: cluster.processes.push({ looks: 0, outcome }) };
}

function execStatus(call: Call): unknown {
  reach(call, "Unrestricted");
  const process = call.cluster.processes[Number(call.params.pid) - 1];
  // The agent forgets a process once it has reported its end.
  if (!process || process.looks > 1) throw new Failure("Agent error: Invalid parameter 'pid'");
  if (process.looks++ === 0) return { exited: 0 };
  const { stdout, stderr, ...status } = process.outcome;
  const spell = (text?: string) => text && Buffer.from(text).toString("latin1");
  return { exited: 1, ...status, "out-data": spell(stdout), "err-data": spell(stderr) };
}

export const agentRoutes: Routes = {
  "GET /nodes/{node}/qemu/{vmid}/agent/network-get-interfaces": (call) => interfaces(reach(call, "Audit")),
  "POST /nodes/{node}/qemu/{vmid}/agent/exec": exec,
  "GET /nodes/{node}/qemu/{vmid}/agent/exec-status": execStatus,
  "POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-status": (call) => ({
    result: reach(call, "Audit").frozen ? "frozen" : "thawed",
  }),
  "POST /nodes/{node}/qemu/{vmid}/agent/fsfreeze-thaw": (call) => {
    reach(call, "FileSystemMgmt").frozen = false;
    return { result: 1 };
  },
};
