import { isDroverError } from "../../../base/errors.js";
import type { Operation } from "../operation.js";
import { once } from "./catalog.js";
import { splitList, storageOf } from "./config.js";

const FRESH_MS = 60_000;

/**
 * A fact that only sharpens a plan, so `undefined` if the node does not tell it. It is read again after a while, since
 * nodes are upgraded in the middle of a long operation.
 */
function ask<T>(operation: Operation, key: string, read: () => Promise<T>): Promise<T | undefined> {
  const { clock, signal } = operation.context;
  return once(operation, `${key}@${Math.floor(clock.now() / FRESH_MS)}`, () =>
    read().catch((error: unknown) => (isDroverError(error) && !signal.aborted ? undefined : Promise.reject(error))),
  );
}

/** How many CPU threads each online node has. */
export async function threadsByNode(operation: Operation): Promise<Map<string, number>> {
  const rows = (await ask(operation, "nodes", () => operation.api.resources("node"))) ?? [];
  return new Map(
    rows.flatMap(({ node, status, maxcpu }) => (node && status === "online" ? [[node, maxcpu ?? Infinity]] : [])),
  );
}

/** The bridges and VNets that these credentials may use. Those that may use none learn nothing of the node. */
export const bridgesOn = (operation: Operation, node: string): Promise<string[] | undefined> =>
  ask(operation, `bridges/${node}`, async () => {
    const rows = await operation.api.bridges(node);
    return rows.length > 0 ? rows.map(({ iface }) => iface) : undefined;
  });

export const machinesOn = (operation: Operation, node: string): Promise<string[] | undefined> =>
  ask(operation, `machines/${node}`, async () => (await operation.api.machines(node)).map(({ id }) => id));

export const cpuOn = (operation: Operation, node: string): Promise<{ model: string; flags: string[] } | undefined> =>
  ask(operation, `cpu/${node}`, async () => {
    const { model, flags } = (await operation.api.nodeStatus(node)).cpuinfo;
    return { model, flags: splitList(flags ?? "") };
  });

/** Proxmox lists snippets only to those who have Datastore.Allocate. */
export async function listsSnippet(operation: Operation, node: string, volid: string): Promise<boolean> {
  const storage = storageOf(volid);
  const rows = await ask(operation, `snippets/${node}/${storage}`, () =>
    operation.api.content(node, storage, { content: "snippets" }),
  );
  return rows?.some((row) => row.volid === volid) ?? false;
}
