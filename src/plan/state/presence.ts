import type { DriverTraits } from "../../drivers/driver.js";
import type { Silence } from "../../drivers/observed.js";
import type { Mark } from "../../model/mark.js";
import { isDeleting, isHeldOn, pendingMove } from "../../model/pending.js";
import { appendTo, type Guest, type VmRecord } from "./world.js";

export type MarkedGuest = Guest & { mark: Mark };

/** The answer to "where is this VM?". Only `present`, `retained` and `absent` may be acted on. */
export type Presence = { record?: VmRecord | undefined } & (
  | { status: "present"; guest: MarkedGuest; stale: MarkedGuest[] }
  | { status: "retained"; guest: MarkedGuest }
  | { status: "absent"; remnant?: Guest | undefined; lostHost?: string | undefined }
  | { status: "unknown"; reason: string; isSettling?: boolean }
  | { status: "conflict"; reason: string; copies: Guest[]; unmarked?: Guest }
);

/** What was seen of one uid. */
export interface Evidence {
  /** The guests whose mark has the uid. */
  marked: MarkedGuest[];
  /** The other guests that have the recorded id. */
  sameId: Guest[];
  remnant: Guest | undefined;
  record: VmRecord | undefined;
  silent: readonly Silence[];
  traits: Pick<DriverTraits, "uniqueIds">;
  gone: ReadonlySet<string>;
}

export const isMarked = (guest: Guest): guest is MarkedGuest => guest.mark !== undefined && guest.phase !== "remnant";

/** A hand-made clone carries its source's mark. */
export const isCopy = ({ id, mark }: MarkedGuest): boolean => mark.id !== undefined && mark.id !== id;

export const describeSilence = (silent: readonly Silence[]): string =>
  silent.map(({ host, reason }) => `${host ?? "the platform"} does not answer (${reason})`).join("; ");

export const describeCopies = (copies: readonly Guest[]): string =>
  copies.map(({ id, host, state }) => `${id}${host === null ? "" : ` on ${host}`} (${state})`).join(", ");

export const describeUnreadable = (guest: Guest): string =>
  `VM ${describeCopies([guest])}: ${guest.unreadableMark?.error.message}`;

const RESOLVE = "Choose with cluster.resolve().";

/** Judges one uid. The order of the tests is the order of caution. */
export function judge(evidence: Evidence): Presence {
  const { marked, record, silent, traits } = evidence;
  const originals = marked.filter((guest) => !isCopy(guest));
  const vms = originals.filter(({ phase }) => phase !== "retained");
  if (vms.length > 0) return { record, ...chooseCopy(vms, evidence) };
  const [retained] = originals;
  if (retained && (traits.uniqueIds || !record || silent.length === 0)) {
    return { record, status: "retained", guest: retained };
  }
  return { record, ...explainAbsence(evidence) };
}

function chooseCopy(copies: MarkedGuest[], evidence: Evidence): Presence {
  const only = copies.length === 1 ? copies[0] : undefined;
  if (only?.state === "running") return { status: "present", guest: only, stale: [] };
  if (only?.state === "stopped") {
    const doubt = evidence.traits.uniqueIds ? undefined : doubtIdleCopy(only, evidence);
    return doubt ?? { status: "present", guest: only, stale: [] };
  }
  const conflict = (what: string): Presence => ({
    status: "conflict",
    reason: `${what}: ${describeCopies(copies)}. ${RESOLVE}`,
    copies,
  });
  if (new Set(copies.map(({ id }) => id)).size > 1) return conflict("Several VMs carry its mark");
  if (copies.filter(({ state }) => state === "running").length > 1) return conflict("It runs on several hosts");

  const newest = Math.max(...copies.map(({ mark }) => mark.generation));
  const narrowings: ((guest: MarkedGuest) => boolean)[] = [
    ({ state }) => state === "running",
    ({ state }) => state !== "stopped",
    ({ mark }) => mark.generation === newest,
    ({ migratedAway }) => !migratedAway,
    // Either end of an unfinished migration will do, as the driver looks at both.
    ({ mark, host }) => pendingMove(mark)?.from === host,
  ];
  const chosen = narrowings.reduce((left, test) => (left.some(test) ? left.filter(test) : left), copies);
  const [guest] = chosen;
  if (!guest || chosen.length > 1) return conflict("It is defined on several hosts and runs on none");
  const isMoving = pendingMove(guest.mark) !== undefined;
  if (guest.mark.generation < newest && !isMoving) return conflict("The copy that runs is older than another");
  if (guest.state === "unknown") {
    return { status: "unknown", reason: `Its state cannot be read (${guest.reason ?? "no answer"}).` };
  }
  const doubt = guest.state === "running" || evidence.traits.uniqueIds ? undefined : doubtIdleCopy(guest, evidence);
  return doubt ?? { status: "present", guest, stale: isMoving ? [] : copies.filter((copy) => copy !== guest) };
}

/** Where an id can exist twice, a copy that does not run may be what a migration left behind. */
function doubtIdleCopy(guest: MarkedGuest, { record, silent }: Evidence): Presence | undefined {
  const { mark, host, migratedAway } = guest;
  const isMoving = pendingMove(mark) !== undefined;
  const wasHeldHere = isHeldOn(mark, host);
  const isOutdated = record?.created === true && mark.generation < record.mark.generation;
  const mayHaveFailedOver = record?.takeover !== undefined && record.takeover !== host;
  if (silent.length > 0 && (!wasHeldHere || migratedAway || isMoving || isOutdated || mayHaveFailedOver)) {
    return {
      status: "unknown",
      reason: `It is ${guest.state} on ${host}, but may run elsewhere: ${describeSilence(silent)}.`,
    };
  }
  if (isMoving || !(isOutdated || (migratedAway && !wasHeldHere))) return undefined;
  const reason = `Only a stale copy is left, on ${host}, and its disks may be out of date. ${RESOLVE}`;
  return { status: "conflict", reason, copies: [guest] };
}

// A platform reuses numbers, but never a UUID or a MAC.
export function isSameMachine({ id, nics }: Guest, mark: Mark): boolean {
  return (
    (/^[0-9a-f-]{36}$/i.test(id) && id === (mark.id ?? id)) ||
    nics.some(({ mac }) => mark.nics.some((nic) => nic.mac === mac))
  );
}

function explainAbsence({ marked, sameId, remnant, record, silent, gone }: Evidence): Presence {
  // The platform may still list the VM on a gone host that it was moved to after the store last saw it.
  const listed = sameId.find(({ opaque, host }) => opaque && host !== null && gone.has(host));
  for (const guest of sameId.filter((it) => it !== listed)) {
    const where = describeCopies([guest]);
    if (guest.unreadableMark) {
      return { status: "conflict", reason: describeUnreadable(guest), copies: [guest] };
    }
    if (guest.opaque) {
      const reason = `The mark of VM ${where} cannot be read now (${guest.reason ?? "no answer"}).`;
      return { status: "unknown", reason, isSettling: guest.phase === "busy" };
    }
    if (!guest.mark && record && isSameMachine(guest, record.mark)) {
      const reason = `VM ${where} has lost its mark. Adopt it, take it back with cluster.resolve(), or disown it.`;
      return { status: "conflict", reason, copies: [guest], unmarked: guest };
    }
  }
  if (silent.length > 0) return { status: "unknown", reason: `It is seen nowhere, and ${describeSilence(silent)}.` };
  if (marked.length > 0 && !isDeleting(record?.mark)) {
    const remedy = "Make it the real VM with cluster.resolve(), or a stranger with cluster.disown().";
    const reason = `The VM is missing, but a copy of its mark is on ${describeCopies(marked)}. ${remedy}`;
    return { status: "conflict", reason, copies: marked };
  }
  return { status: "absent", remnant, lostHost: goneHostOf(record, gone, listed?.host ?? record?.host) };
}

/** The gone host that has the VM's disks, also if a run that was cut off was moving it there, or has already chosen another. */
export function goneHostOf(
  record: VmRecord | undefined,
  gone: ReadonlySet<string>,
  lastHost = record?.host,
): string | undefined {
  const move = pendingMove(record?.mark);
  const hosts = [lastHost ?? undefined, record?.abandons, move?.to, record?.takeover];
  return hosts.find((host) => host !== undefined && gone.has(host));
}

/** Sorts a look's guests so that each uid is judged in constant time. */
export function indexGuests(
  guests: readonly Guest[],
): (uid: string, id: string | undefined) => Pick<Evidence, "marked" | "sameId" | "remnant"> {
  const byUid = new Map<string, MarkedGuest[]>();
  const byId = new Map<string, Guest[]>();
  const remnants = new Map<string | undefined, Guest>();
  for (const guest of guests) {
    if (guest.phase === "remnant") remnants.set(guest.remnantOf, guest);
    else appendTo(byId, guest.id, guest);
    if (isMarked(guest)) appendTo(byUid, guest.mark.uid, guest);
  }
  return (uid, id) => ({
    marked: byUid.get(uid) ?? [],
    sameId: (id === undefined ? [] : (byId.get(id) ?? [])).filter(({ mark }) => mark?.uid !== uid),
    remnant: remnants.get(uid),
  });
}
