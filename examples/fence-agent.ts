// A `fence` made of the standard fence agents (Debian: fence-agents), which speak IPMI, Redfish, most PDUs and more.
//
//   fence: fenceAgent({
//     agent: "fence_ipmilan",
//     options: { username: "drover", password: process.env.IPMI_PASSWORD, lanplus: 1 },
//     hosts: { hv1: { ip: "hv1-bmc" }, hv2: { ip: "hv2-bmc" } },
//   })
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import type { Fence } from "drover";

type AgentOptions = Record<string, string | number>;

export interface FenceAgentOptions {
  /** The program, such as `fence_ipmilan`. */
  agent: string;
  /** What every host shares, by the names in the agent's manual under "STDIN PARAMETERS". */
  options?: AgentOptions;
  /** Each host's own, such as the address of its BMC or its plug. */
  hosts: Record<string, AgentOptions>;
}

/** The exit code with which the action `status` says that the power is off. */
const IS_OFF = 2;

/** Agents read one option a line from their standard input, which keeps passwords out of `ps`. */
function linesOf(options: AgentOptions): string {
  return Object.entries(options)
    .map(([name, value]) => {
      if (/^[\w-]+=[^\r\n]*$/.test(`${name}=${value}`) && name !== "action") return `${name}=${value}\n`;
      throw new Error(`The fence option ${JSON.stringify(name)} cannot be passed on. Give one line, and no action.`);
    })
    .join("");
}

export default function fenceAgent({ agent, options = {}, hosts }: FenceAgentOptions): Fence {
  // Read now, so that a mistake does not wait for the night when a host dies.
  const inputs = new Map(Object.entries(hosts).map(([host, own]) => [host, linesOf({ ...options, ...own })]));

  return async (host, { signal }) => {
    const input = inputs.get(host);
    if (input === undefined) throw new Error(`The fence has no entry for ${host}.`);

    const run = async (action: "off" | "status", expected: number): Promise<void> => {
      const child = spawn(agent, { signal, stdio: ["pipe", "ignore", "pipe"] });
      // An agent that ends without reading is judged by its exit code.
      child.stdin.on("error", () => undefined).end(`${input}action=${action}\n`);
      const [[code], errors] = await Promise.all([once(child, "close"), text(child.stderr)]);
      if (code === expected) return;
      // A verbose agent logs its login before this line.
      const reason = errors.trim().split("\n").at(-1) || "it gave no reason";
      throw new Error(`${agent} ${action} ended with ${code}, so ${host} may be on: ${reason}.`);
    };

    // Never `reboot`: it can report success early, and the host must stay off.
    await run("off", 0);
    await run("status", IS_OFF);
  };
}
