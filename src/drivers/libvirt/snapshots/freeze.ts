import * as z from "zod/mini";
import { DroverError, isDroverError, messageOf, throwIfAborted } from "../../../base/errors.js";
import type { Guest } from "../change/guest.js";
import { callAgent, whyNoAgent } from "../guest/agent.js";
import type { RpcClient } from "../rpc/client.js";
import { isFault } from "../rpc/errors.js";

const STATUS = { name: "guest-fsfreeze-status", result: z.string() };
const FREEZE = { name: "guest-fsfreeze-freeze", result: z.number(), acts: true };
const THAW = { name: "guest-fsfreeze-thaw", result: z.number(), acts: true };

/** The error's words if the agent is to blame. */
function agentFault(error: unknown): string {
  if (isFault(error) || isDroverError(error, "protocol")) return messageOf(error);
  throw error;
}

async function thawOn(client: RpcClient, { domain, name, session }: Guest): Promise<void> {
  try {
    if ((await callAgent(client, domain, STATUS)) === "frozen") await callAgent(client, domain, THAW);
  } catch (cause) {
    const message = `The file systems of ${name} may be frozen. ${agentFault(cause)} Run this again, use virsh domfsthaw, or reset the guest.`;
    throw new DroverError("platform", message, { host: session.name, cause });
  }
}

/** Undoes the freeze of a snapshot that was killed. A guest that has lost its agent since has restarted. */
export async function thaw(guest: Guest): Promise<void> {
  if (whyNoAgent(guest.domain)) return;
  await guest.session.borrow((client) => {
    guest.session.context.beforeWrite();
    return thawOn(client, guest);
  });
}

/**
 * Does `work` with the guest's file systems frozen, or else as they are, and says which. Once the freeze is sent,
 * neither an abort nor a lost lease keeps the thaw from following it.
 */
export function whileFrozen(guest: Guest, work: (client: RpcClient) => Promise<void>): Promise<boolean> {
  const { domain, session } = guest;
  const { context } = session;
  return session.host.borrow(new AbortController().signal, async (client) => {
    const asItIs = async (why?: string): Promise<boolean> => {
      if (why) context.warn?.(`The snapshot of ${guest.name} is only crash-consistent. ${why}`);
      await work(client);
      return false;
    };
    if (whyNoAgent(domain)) return asItIs();
    const obstacle = await callAgent(client, domain, STATUS).then(
      (status) => (status === "thawed" ? undefined : "Something else has frozen it, and may thaw it at any time."),
      agentFault,
    );
    if (obstacle) return asItIs(obstacle);
    throwIfAborted(context.signal);
    context.beforeWrite();
    let failure: string | undefined;
    try {
      failure = await callAgent(client, domain, FREEZE).then(() => undefined, agentFault);
      if (failure === undefined) await work(client);
    } finally {
      await thawOn(client, guest);
    }
    return failure === undefined || asItIs(failure);
  });
}
