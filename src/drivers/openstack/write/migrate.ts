import type { Mobility } from "../../driver.js";
import type { Found, FoundHost } from "../../observed.js";
import { listServerGroups } from "../api/collections.js";
import type { Call } from "../connection.js";
import { type Detail, type Guest, isGuest } from "../read/found.js";
import { listHosts } from "../read/hosts.js";
import { hostOf, isShelved } from "../read/server-state.js";
import { hasTpm } from "../read/tpm.js";
import { confirm } from "./resize.js";
import type { ServerHandle } from "./server-handle.js";

/** The hosts of the other members of its hard anti-affinity group, which Nova would refuse. */
async function hostsOfPeers({ api, context, servers }: Call, have: Guest): Promise<(string | null)[]> {
  const groups = await context.once("server groups", () => listServerGroups(api));
  const group = groups.find(({ policy, members }) => policy === "anti-affinity" && members.includes(have.id));
  // Drover's own groups are in the mark, and the planner knows where their members will be by then.
  if (!group || have.mark?.rules.spread === "require") return [];
  const peers = group.members.filter((id) => id !== have.id).map((id) => ({ id }));
  return (await servers.look(peers, context)).filter(({ id }) => peers.some((peer) => peer.id === id)).map(hostOf);
}

export async function assessMove(call: Call, have: Found<Detail>): Promise<Mobility> {
  const hosts = await call.context.once("hosts", () => listHosts(call.api));
  if (hosts.length === 0) return { how: "never", reason: "only an administrator can move a server" };
  if (!isGuest(have) || have.host === null || isShelved(have.detail.server)) {
    return { how: "never", reason: "it is on no host" };
  }
  const { status, flavor } = have.detail.server;
  if (have.state === "unknown" || !["ACTIVE", "PAUSED", "SHUTOFF", "MIGRATING"].includes(status)) {
    return { how: "never", reason: have.reason ?? `Nova does not move a server that is ${status}` };
  }
  if (status !== "SHUTOFF" && (await hasTpm(call, have))) {
    return { how: "never", reason: "Nova cannot migrate a running server that has a TPM" };
  }
  if (status !== "SHUTOFF" && /^(true|yes|on|1)$/i.test(flavor?.extra_specs?.["hw:mem_encryption"] ?? "")) {
    return { how: "never", reason: "Nova cannot migrate a running server whose memory is encrypted" };
  }
  const excluded = await excludedHosts(call, have, hosts);
  return status === "SHUTOFF" ? { how: "cold", reason: "it is stopped", excluded } : { how: "live", excluded };
}

/** The hosts that Nova would refuse for a server, with the reason. */
export async function excludedHosts(
  call: Call,
  have: Guest,
  hosts: readonly FoundHost[],
): Promise<Record<string, string>> {
  const zone = hosts.find(({ name }) => name === have.host)?.labels.zone;
  const taken = await hostsOfPeers(call, have);
  return Object.fromEntries(
    hosts.flatMap(({ name, labels, closed }) => {
      const clash = taken.includes(name) ? "a member of its server group is there" : undefined;
      const why = closed ?? (labels.zone === zone ? clash : "it is in another zone");
      return why && (closed || name !== have.host) ? [[name, why]] : [];
    }),
  );
}

/** Nova finishes or undoes a migration by itself, all but the confirmation of a cold one. */
export async function finishMigration(handle: ServerHandle): Promise<Guest> {
  await handle.ready();
  await confirm(handle);
  return handle.found;
}

export async function migrate(handle: ServerHandle, host: string): Promise<Guest> {
  await finishMigration(handle);
  if (handle.found.host === host) return handle.found;
  const isLive = handle.server.status !== "SHUTOFF";
  await handle.act(isLive ? "os-migrateLive" : "migrate", () =>
    isLive ? { host, block_migration: "auto" } : { host },
  );
  await handle.settle();
  await confirm(handle);
  // A migration that fails ends in ACTIVE too, with no fault.
  const { name, host: now, state } = handle.found;
  if (now === host && state !== "error") return handle.found;
  throw await handle.failure(`The migration of ${name} to ${host} failed, and it is on ${now}`);
}
