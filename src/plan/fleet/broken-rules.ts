import type { FoundHost } from "../../drivers/observed.js";
import { appendTo } from "../state/world.js";
import type { Candidate, Destination } from "./assign.js";

const KEYS_SHOWN = 5;
const REMEDY = "cluster.rebalance() or cluster.migrate() can repair that.";

type Placed = Pick<Candidate, "vm" | "have" | "platform">;

interface Seat {
  candidate: Placed;
  host: string;
  /** Absent where the platform hides its hosts. */
  labels: FoundHost["labels"] | undefined;
}

function listKeys(seats: readonly Seat[]): string {
  const keys = seats.slice(0, KEYS_SHOWN).map(({ candidate, host }) => `${candidate.vm.key} on ${host}`);
  return keys.join(", ") + (seats.length > KEYS_SHOWN ? ` and ${seats.length - KEYS_SHOWN} more` : "");
}

const labelOf = ({ labels }: Seat, label: string): string | undefined =>
  labels && Object.hasOwn(labels, label) ? labels[label] : undefined;

function findBrokenSpreads(seats: readonly Seat[]): string[] {
  const faults = new Map<string, Seat[]>();
  const unlabelled = new Map<string, Seat[]>();
  for (const seat of seats) {
    const { group } = seat.candidate.vm;
    if (group?.spread !== "require") continue;
    const { name, spreadOver } = group;
    const zone = spreadOver === undefined ? seat.host : labelOf(seat, spreadOver);
    const rule = `The group ${name} must be spread over ${spreadOver ?? "hosts"}`;
    if (zone !== undefined) appendTo(faults, `${rule}, but these share ${zone}`, seat);
    else if (seat.labels) appendTo(unlabelled, `${rule}, but the hosts of these have no such label`, seat);
  }
  const broken = [...[...faults].filter(([, sharing]) => sharing.length > 1), ...unlabelled];
  return broken.map(([fault, own]) => `${fault}: ${listKeys(own)}. ${REMEDY}`);
}

function findParted(seats: readonly Seat[]): string[] {
  const byWord = new Map<string, Seat[]>();
  for (const seat of seats) {
    const { together } = seat.candidate.vm.placement;
    if (together !== undefined) appendTo(byWord, together, seat);
  }
  return [...byWord]
    .filter(([, own]) => new Set(own.map(({ host }) => host)).size > 1)
    .map(([word, own]) => `The VMs that are together as "${word}" must share a host: ${listKeys(own)}. ${REMEDY}`);
}

function findMislabelled(seats: readonly Seat[]): string[] {
  const byLabel = new Map<string, Seat[]>();
  for (const seat of seats) {
    for (const [label, value] of Object.entries(seat.candidate.vm.placement.labels ?? {})) {
      if (seat.labels && labelOf(seat, label) !== value) appendTo(byLabel, `${label}=${value}`, seat);
    }
  }
  return [...byLabel].map(
    ([label, own]) => `These must be on a host with ${label}, and are not: ${listKeys(own)}. ${REMEDY}`,
  );
}

/** The hard placement rules that will still be broken once the plan is through. Moving is not drift, so they are warnings. */
export function findBrokenRules(
  candidates: readonly Placed[],
  destinations: ReadonlyMap<Placed, Destination>,
): string[] {
  const seats = candidates.flatMap((candidate): Seat[] => {
    const { vm, have, platform } = candidate;
    const hasRules = vm.group?.spread === "require" || vm.placement.together !== undefined || vm.placement.labels;
    const host = destinations.get(candidate)?.host ?? have?.host;
    if (!hasRules || host == null) return [];
    return [{ candidate, host, labels: platform.hosts.find(({ name }) => name === host)?.labels }];
  });
  return [...findBrokenSpreads(seats), ...findParted(seats), ...findMislabelled(seats)];
}
