import type * as z from "zod/mini";
import { type Domain, isRunning } from "../domain/domain.js";
import { AGENT_CHANNEL } from "../domain/layout.js";
import type { RpcClient } from "../rpc/client.js";
import { CALL } from "../rpc/procedures.js";
import { decodeReply, encodeCommand } from "./qmp.js";

/** One command for the guest agent. */
export interface AgentCommand<T> {
  name: string;
  arguments?: object;
  result: z.ZodMiniType<T>;
  /** It changes something in the guest. */
  acts?: boolean;
}

// The daemon itself gives up after this long, so a hung agent holds none of its workers for good.
const TIMEOUT_SECONDS = 60;

/** Why the domain's agent is not even worth asking. */
export function whyNoAgent(domain: Domain): string | undefined {
  if (!isRunning(domain)) return "it is not running";
  if (domain.agent === "absent") return `its domain has no channel ${AGENT_CHANNEL}`;
  return domain.agent === "silent" ? "qemu-guest-agent is not running in it" : undefined;
}

export async function callAgent<T>(client: RpcClient, { ref }: Domain, command: AgentCommand<T>): Promise<T> {
  const { name, result, acts } = command;
  const text = encodeCommand(name, command.arguments);
  return decodeReply(
    name,
    await client.call(acts ? CALL.tellAgent : CALL.askAgent, ref, text, TIMEOUT_SECONDS, 0),
    result,
  );
}

/** Like {@link callAgent}, on a channel of its own. */
export const askAgent = <T>(domain: Domain, command: AgentCommand<T>): Promise<T> =>
  domain.session.borrow((client) => callAgent(client, domain, command));
