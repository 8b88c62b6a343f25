import { throwIfAborted } from "../../../base/errors.js";
import { untilAborted } from "../../../base/wait.js";
import { listServerGroups } from "../api/collections.js";
import { serverGroupSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import type { OwnGroup, Resolved } from "../plan/resolved.js";

async function provideGroup({ api }: Call, { name, policy }: OwnGroup): Promise<string> {
  const [fullest] = (await listServerGroups(api))
    .filter((group) => group.name === name && group.policy === policy)
    .sort((a, b) => b.members.length - a.members.length || a.id.localeCompare(b.id));
  if (fullest) return fullest.id;
  const reply = await api.send("compute", "POST", "/os-server-groups", { server_group: { name, policy } });
  return reply.read("server_group", serverGroupSchema).id;
}

/**
 * Runs `build` with the id of the server group, one member at a time. The scheduler learns where a member is only
 * when it has been built, and would put members that it places together on one host.
 */
export function inTurn<T>(call: Call, group: Resolved["group"], build: (groupId?: string) => Promise<T>): Promise<T> {
  if (!group) return build();
  const { signal } = call.context;
  const turn = call.lockOf(group.name).runExclusive(async () => {
    throwIfAborted(signal);
    return build("id" in group ? group.id : await provideGroup(call, group));
  });
  return untilAborted(turn, signal);
}

/** Deletes the empty server groups of a fleet. One that a create is about to use is that create's to delete. */
export async function sweepGroups(call: Call, prefix: string): Promise<void> {
  for (const { id, name, members } of await listServerGroups(call.api)) {
    const lock = call.lockOf(name);
    if (!name.startsWith(prefix) || members.length > 0 || lock.isLocked()) continue;
    await lock.runExclusive(async () => {
      const fresh = await call.api.find("compute", `/os-server-groups/${id}`, "server_group", serverGroupSchema);
      if (fresh?.members.length === 0) await call.api.delete("compute", `/os-server-groups/${id}`);
    });
  }
}
