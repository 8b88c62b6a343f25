import pLimit from "p-limit";
import { DroverError } from "../../../base/errors.js";
import type { FoundHost, Inventory, Sighting, VmRef } from "../../observed.js";
import type { Resource, Status } from "../api/answers.js";
import { isSilence } from "../api/errors.js";
import { CONNECTIONS } from "../api/transport.js";
import type { Operation } from "../operation.js";
import { withAgentAddresses } from "./addresses.js";
import { scratchDescription, scratchName } from "./description.js";
import { type FoundGuest, type Guest, listedOnly, readGuest, toFound } from "./guest.js";
import { isElsewhere, unanswered, type View, withView } from "./view.js";

type Seen = Sighting<Guest | undefined>;

const isPlainTemplate = ({ detail, mark, unreadableMark }: FoundGuest): boolean =>
  detail?.config.template === "1" && !mark && !unreadableMark;

function toHost({ settings }: Operation, name: string, rows: Resource[]): FoundHost {
  const { maxcpu, maxmem, hastate } = rows.find((row) => row.type === "node" && row.node === name) ?? {};
  return {
    name,
    labels: { ...settings.labels[name] },
    cpus: maxcpu ?? 0,
    memoryMiB: Math.floor((maxmem ?? 0) / 2 ** 20),
    diskMiB: null,
    ...(!maxmem && { closed: "its capacity is not listed: check pvestatd there, and the privilege Sys.Audit" }),
    ...(hastate === "maintenance" && { closed: "it is in HA maintenance mode" }),
  };
}

/**
 * Reads every guest with one request for each: the listing says where they are, each node says which of them run,
 * and `pending` gives the mark and both the running and the saved configuration.
 */
async function readAll(operation: Operation, view: View, rows: Resource[]): Promise<FoundGuest[]> {
  const { api } = operation;
  const lists = await Promise.all([...view.nodes.keys()].map((node) => view.ask(node, () => api.guestsOn(node, true))));
  const statuses = new Map<number, Status>(
    lists.flatMap((list) => list?.map((each) => [each.vmid, each] as const) ?? []),
  );

  async function read(row: Resource): Promise<FoundGuest | undefined> {
    const { vmid, node, hastate } = row;
    if (!vmid || !node) return undefined;
    if (row.type === "lxc") return listedOnly(row);
    const status = statuses.get(vmid);
    try {
      const config = await view.ask(node, () => api.pending({ node, vmid }));
      if (!config) return unanswered(row);
      const ha = { managed: hastate && hastate !== "ignored" ? 1 : 0, state: hastate };
      if (status) return toFound(readGuest({ node, vmid }, config, { ...status, ha }));
    } catch (error) {
      if (!isElsewhere(error)) throw error;
    }
    return view.find(vmid);
  }

  const found = await pLimit(CONNECTIONS).map(rows, read);
  return found.filter((each): each is FoundGuest => each !== undefined && !isPlainTemplate(each));
}

/** An empty list is also what a token without privileges gets, and it must not pass for an empty cluster. */
function assertSighted(rows: Resource[]): void {
  if (rows.some(({ vmid }) => vmid) || rows.some(({ storage }) => storage)) return;
  const message = "These credentials see no VM and no storage. Grant them VM.Audit and Datastore.Audit.";
  throw new DroverError("permission-denied", message);
}

async function orSilence<T extends Seen>(
  look: Promise<T>,
  nothing: Omit<T, "silent">,
): Promise<T | (typeof nothing & Seen)> {
  try {
    return await look;
  } catch (error) {
    if (!isSilence(error)) throw error;
    return { ...nothing, found: [], silent: [{ host: null, reason: error.message }] };
  }
}

export function observe(
  operation: Operation,
  needsAddresses: (guest: FoundGuest) => boolean,
): Promise<Inventory<Guest | undefined>> {
  operation.memory.silent.clear();
  const look = withView(operation, async (view) => {
    const rows = await operation.api.resources();
    assertSighted(rows);
    const found = await pLimit(CONNECTIONS).map(await readAll(operation, view, rows), (each) =>
      needsAddresses(each) ? withAgentAddresses(operation, each) : each,
    );
    const silent = view.silences();
    const names = [...view.nodes.keys()].filter((name) => !silent.some(({ host }) => host === name)).sort();
    return { hosts: names.map((name) => toHost(operation, name, rows)), found, silent };
  });
  return orSilence(look, { hosts: [], found: [] });
}

/** A scratch copy whose VM was deleted by hand halfway through a replacement. */
async function remnantsOf(view: View, uid: string): Promise<FoundGuest[]> {
  const rows = (await view.listing()).filter(({ name }) => name === scratchName(uid));
  const found = await Promise.all(rows.map(({ vmid, node }) => view.find(vmid ?? 0, node)));
  return found.flatMap((each) =>
    each?.detail?.text === scratchDescription(uid, Number(each?.id))
      ? [{ ...each, phase: "remnant", remnantOf: uid }]
      : [],
  );
}

export const readVmid = (id: string | undefined): number | undefined =>
  /^[1-9]\d{2,8}$/.test(id ?? "") ? Number(id) : undefined;

export function lookup(operation: Operation, refs: readonly VmRef[]): Promise<Seen> {
  const limit = pLimit(CONNECTIONS / 2);
  const look = withView(operation, async (view) => {
    const byId = await limit.map(refs, ({ id, host }) => {
      const vmid = readVmid(id);
      return vmid === undefined ? undefined : view.find(vmid, host);
    });
    // Proxmox cannot search descriptions, so a uid without an id costs a read of every guest.
    const unnumbered = new Set(refs.flatMap(({ id, uid }) => (id === undefined ? [uid] : [])));
    const all = unnumbered.size > 0 ? await readAll(operation, view, await view.listing()) : [];
    const guests = [...byId, ...all.filter(({ mark }) => mark && unnumbered.has(mark.uid))].filter((each) => !!each);

    const present = new Set(guests.map(({ mark }) => mark?.uid));
    const lost = refs.filter(({ uid }, index) => !present.has(uid) && !byId[index]?.opaque);
    const remnants = (await limit.map(lost, ({ uid }) => remnantsOf(view, uid))).flat();
    const distinct = new Map([...guests, ...remnants].map((each) => [each.id, each]));
    const found = await limit.map(distinct.values(), (each) => withAgentAddresses(operation, each));
    // The listing is whole even while a node is down, so only a node that holds one of these guests matters.
    const matters = (host: string | null): boolean =>
      unnumbered.size > 0 || found.some((each) => each.opaque && each.host === host);
    return { found, silent: view.silences().filter(({ host }) => matters(host)) };
  });
  return orSilence(look, { found: [] });
}
