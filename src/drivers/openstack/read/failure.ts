import * as z from "zod/mini";
import { getServer } from "../api/collections.js";
import { redact, tolerate } from "../api/errors.js";
import type { Server } from "../api/wire.js";
import type { Call } from "../connection.js";
import { faultOf } from "./server-state.js";

// Nova shows that something failed a moment before it records why.
const PAUSES_MS = [250, 500, 1000, 2000, 4000];

async function patiently<T>({ context }: Call, look: () => Promise<T | undefined>): Promise<T | undefined> {
  for (const pauseMs of PAUSES_MS) {
    const seen = await look();
    if (seen !== undefined) return seen;
    await context.clock.sleep(pauseMs, context.signal);
  }
  return look();
}

/** Why a server is in `ERROR`. */
export async function awaitFault(call: Call, server: Server): Promise<string> {
  const look = async (): Promise<Server | undefined> => {
    const now = await getServer(call.api, server.id);
    return now?.fault ? now : undefined;
  };
  return faultOf(server.fault ? server : ((await patiently(call, look)) ?? server));
}

const maybeText = z.nullish(z.string());
const actionSchema = z.object({
  events: z._default(z.array(z.object({ event: z.string(), result: maybeText, details: maybeText })), () => []),
});

/** What an action's record says went wrong. Only an administrator is told more than the step, hence the `guess`. */
export async function awaitActionError(call: Call, path: string, guess: string): Promise<string> {
  const event = await patiently(call, async () => {
    const action = await tolerate([403, 404], call.api.get("compute", path, "instanceAction", actionSchema));
    return action ? action.events.find(({ result }) => result === "Error") : null;
  });
  if (!event) return guess;
  return event.details ? redact(event.details) : `${redact(event.event)} failed. ${guess}`;
}
