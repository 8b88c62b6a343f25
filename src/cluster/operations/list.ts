import * as z from "zod/mini";
import type { CallOptions } from "../../base/call.js";
import { isOwnedBy } from "../../model/owners.js";
import type { Host, Vm } from "../../model/vm.js";
import { byKeyOrder, type Census, takeCensuses } from "../../plan/state/census.js";
import { isCopy, isMarked } from "../../plan/state/presence.js";
import { type Guest, guestsOf, type World } from "../../plan/state/world.js";
import { type Member, memberOf, recordedMember } from "../../plan/task.js";
import { hostsOf, toVm } from "../observe/views.js";
import { observeWorld, survey } from "../observe/world.js";
import type { Runtime } from "../runtime.js";
import { withSession } from "../session.js";
import { checkOptions, word } from "./call-options.js";

/** The options of `cluster.vms`. */
export interface VmsOptions extends CallOptions {
  /** By default, every fleet. */
  fleet?: string | undefined;
  /** Only the VMs that carry this token. */
  owner?: string | undefined;
}

export async function hosts(runtime: Runtime, options: CallOptions = {}): Promise<Host[]> {
  checkOptions("hosts", options);
  return withSession(runtime, { fleets: [], readOnly: true, ...options }, async (session) =>
    hostsOf(await observeWorld(session)),
  );
}

/** The VMs that exist or may, in order. */
export function membersOf(censuses: Iterable<Census>): Member[] {
  const members = [...censuses].flatMap(({ byUid }) =>
    [...byUid.values()].flatMap((presence): Member[] => {
      if (presence.status === "present") return [memberOf(presence.guest, presence.record)];
      if (presence.status !== "unknown" && presence.status !== "conflict") return [];
      const copy = presence.status === "conflict" ? presence.copies.find(isMarked) : undefined;
      if (presence.record) return [recordedMember(presence.record)];
      return copy ? [memberOf({ ...copy, state: "unknown" }, undefined)] : [];
    }),
  );
  return members.sort((a, b) => (a.fleet === b.fleet ? byKeyOrder(a.key, b.key) : byKeyOrder(a.fleet, b.fleet)));
}

/** The managed VMs, with those that cannot be seen now, and the look that showed them. */
async function findMembers(
  runtime: Runtime,
  { fleet, signal }: VmsOptions,
): Promise<{ members: Member[]; world: World }> {
  const recorded = async (): Promise<string[]> =>
    runtime.track(signal, async (signal) =>
      [...(await runtime.books.vms().list({ signal })).values()].map(({ mark }) => mark.fleet),
    );
  const fleets = fleet === undefined ? await recorded() : [fleet];

  return withSession(runtime, { fleets, readOnly: true, signal }, async (session) => {
    const { world, censuses } = await survey(session);
    const marked = fleet === undefined ? guestsOf(world).filter(isMarked) : [];
    const unrecorded = new Set(marked.map(({ mark }) => mark.fleet).filter((name) => !censuses.has(name)));
    for (const [name, census] of unrecorded.size > 0 ? await session.compute(takeCensuses(unrecorded, world)) : [])
      censuses.set(name, census);
    return { members: membersOf(censuses.values()), world };
  });
}

export async function vms(runtime: Runtime, options: VmsOptions = {}): Promise<Vm[]> {
  checkOptions("vms", options, { fleet: z.optional(word), owner: z.optional(word) });
  const { owner } = options;
  return (await findMembers(runtime, options)).members
    .filter(({ guest, record }) => owner === undefined || isOwnedBy(guest?.mark ?? record?.mark, owner))
    .map((member) => toVm(member));
}

/** A guest, managed or not. Plain JSON. */
export interface ClusterGuest extends Omit<Vm, "fleet" | "key"> {
  /** With `key`, `null` for a guest that Drover does not manage. */
  fleet: string | null;
  key: string | null;
}

function toClusterGuest(guest: Guest): ClusterGuest {
  // A clone's mark describes its original.
  if (isMarked(guest) && !isCopy(guest)) return toVm(memberOf(guest, undefined));
  const { fleet = null, key = null } = guest.unreadableMark ?? {};
  const stranger = { fleet: "", key: "", uid: "", driver: guest.driver, record: undefined };
  return { ...toVm({ ...stranger, guest: { ...guest, mark: undefined } }), fleet, key };
}

export async function guests(runtime: Runtime, options: CallOptions = {}): Promise<ClusterGuest[]> {
  checkOptions("guests", options);
  const { members, world } = await findMembers(runtime, options);
  const unseen = members.filter(({ guest }) => !guest).map((member) => toVm(member));
  // The platform may list a silent host's guest without its mark.
  const isRecorded = ({ opaque, driver, id }: Guest): boolean =>
    opaque === true && unseen.some((vm) => vm.driver === driver && vm.id === id);
  const seen = guestsOf(world).filter(
    (guest) => guest.phase !== "retained" && guest.phase !== "remnant" && !isRecorded(guest),
  );
  const ids = new Set(seen.map(({ driver, id }) => `${driver}/${id}`));
  return [...seen.map(toClusterGuest), ...unseen.filter(({ driver, id }) => !ids.has(`${driver}/${id}`))].sort(
    (a, b) => byKeyOrder(a.host ?? "", b.host ?? "") || byKeyOrder(a.name, b.name),
  );
}
