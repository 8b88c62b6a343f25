import { DroverError, isDroverError } from "../../../base/errors.js";
import type { Silence } from "../../observed.js";
import type { Resource } from "../api/answers.js";
import type { Address } from "../api/client.js";
import { isSilence, says, statusOf } from "../api/errors.js";
import type { Operation } from "../operation.js";
import { type FoundGuest, type Guest, listedOnly, readGuest, toFound } from "./guest.js";

const SLOW_FAILURE_MS = 2000;
const SILENCE_REMEMBERED_MS = 20_000;
const LOOKS = 4;

export async function fetchGuest({ api }: Operation, address: Address): Promise<Guest> {
  const [rows, status] = await Promise.all([api.pending(address), api.status(address)]);
  return readGuest(address, rows, status);
}

/** Proxmox says only "not on this node", or 403 if the credentials' pool no longer holds the VM. */
export const isElsewhere = (error: unknown): boolean =>
  says(error, "notOnNode") || isDroverError(error, "permission-denied");

export const unanswered = (row: Resource): FoundGuest => listedOnly(row, `its node ${row.node} does not answer`);

/** One look at the cluster, through an endpoint that has quorum. */
export class View {
  /** Why each node that was needed, or is offline, gave no answer. */
  private readonly silent = new Map<string, string>();
  private readonly listings: Promise<Resource[]>[] = [];

  constructor(
    private readonly operation: Operation,
    /** Whether each node is online. */
    readonly nodes: ReadonlyMap<string, boolean>,
  ) {}

  silences(): Silence[] {
    return [...this.silent].map(([host, reason]) => ({ host, reason }));
  }

  /** What `read` gets from a node, or `undefined` if the node is silent. */
  async ask<T>(node: string, read: () => Promise<T>): Promise<T | undefined> {
    const { memory, context } = this.operation;
    const since = context.clock.now();
    const remembered = memory.silent.get(node);
    if (!this.nodes.get(node)) this.silent.set(node, `${node} is offline`);
    else if (remembered && remembered.until > since) this.silent.set(node, remembered.reason);
    for (let attempt = 1; !this.silent.has(node); attempt++) {
      try {
        return await read();
      } catch (error) {
        if (!isSilence(error)) throw error;
        const [now, reason] = [context.clock.now(), error.message];
        const wasSlow = now - since >= SLOW_FAILURE_MS;
        if (wasSlow) memory.silent.set(node, { until: now + SILENCE_REMEMBERED_MS, reason });
        if (wasSlow || attempt > 1 || statusOf(error) === undefined) this.silent.set(node, reason);
      }
    }
    return undefined;
  }

  /** The cluster's list of guests. All who ask in one round share one request. */
  listing(round = 0): Promise<Resource[]> {
    this.listings[round] ??= this.operation.api.resources("vm");
    return this.listings[round];
  }

  /** The guest with this VMID, wherever it is by now. `undefined` proves that there is none. */
  async find(vmid: number, hint?: string | null): Promise<FoundGuest | undefined> {
    const { operation } = this;
    const readOn = (node: string): Promise<Guest | undefined | null> =>
      this.ask(node, () => fetchGuest(operation, { node, vmid })).catch((error: unknown) =>
        isElsewhere(error) ? null : Promise.reject(error),
      );
    const hinted = hint && this.nodes.get(hint) ? await readOn(hint) : undefined;
    if (hinted) return toFound(hinted);
    let row: Resource | undefined;
    for (let round = 0; round < LOOKS; round++) {
      row = (await this.listing(round)).find((candidate) => candidate.vmid === vmid);
      if (row?.type === "lxc") return listedOnly(row);
      if (!row?.node) {
        if (await operation.api.isFree(vmid)) return undefined;
        continue;
      }
      const guest = await readOn(row.node);
      if (guest !== null) return guest ? toFound(guest) : unanswered(row);
    }
    if (row) return { ...listedOnly(row, "it is moving between nodes"), phase: "busy" };
    return listedOnly({ vmid }, `VMID ${vmid} is in use, but these credentials lack VM.Audit for it`);
  }
}

/**
 * Runs `work` on one view. A node without quorum answers from what it last knew, so its word is never taken, and
 * work that a failover cut across is done again.
 */
export async function withView<T>(operation: Operation, work: (view: View) => Promise<T>): Promise<T> {
  const { api, transport } = operation;
  let reason = "The endpoints keep failing.";
  for (let attempt = 0; attempt <= transport.endpointCount * 2; attempt++) {
    const turn = transport.turn();
    const members = await api.members();
    if (transport.turn() !== turn) continue;
    if (members.some(({ type, quorate }) => type === "cluster" && !quorate)) {
      reason = "The Proxmox cluster has no quorum, so what it says may be out of date. Bring its nodes back.";
      transport.leave(turn);
      continue;
    }
    const nodes = members.flatMap(({ type, name, online }) =>
      type === "node" && name ? [[name, !!online] as const] : [],
    );
    const result = await work(new View(operation, new Map(nodes)));
    if (transport.turn() === turn) return result;
  }
  throw new DroverError("unreachable", reason, { retryable: true });
}

/** Finds one guest, at the cost of two requests if it is where it was. */
export async function locate(
  operation: Operation,
  vmid: number,
  hint?: string | null,
): Promise<FoundGuest | undefined> {
  try {
    if (hint) return toFound(await fetchGuest(operation, { node: hint, vmid }));
  } catch (error) {
    if (!isElsewhere(error) && !isSilence(error) && statusOf(error) !== 500) throw error;
  }
  return withView(operation, (view) => view.find(vmid));
}
