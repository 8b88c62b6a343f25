import type { DesiredGroup } from "../../model/desired.js";
import { isCreating } from "../../model/pending.js";
import { freeRollout, type GroupRollout, type WorkNode } from "../graph.js";
import type { Census } from "../state/census.js";
import type { Task } from "../task.js";
import type { Pacing } from "./pace.js";

/** All that decides what waits for what in an apply. */
export interface Ordering {
  fleet: string;
  pacings: readonly Pacing[];
  /** The deletions in groups that are no longer declared. */
  dissolved: ReadonlyMap<string | null, Task[]>;
  blocked: ReadonlySet<string>;
  census: Census;
}

/** One group's nodes, and what others may wait for. */
interface GroupNodes {
  nodes: WorkNode[];
  /** Succeeds once every member exists. */
  created: WorkNode;
  /** Succeeds once the group is as it is declared. */
  done: WorkNode;
}

/** Appends rollouts that run one after another to `nodes`, and gives what stands for their end. */
function chain(nodes: WorkNode[], needs: WorkNode[], rollouts: readonly GroupRollout[]): WorkNode {
  let last: WorkNode = { needs };
  for (const rollout of rollouts.filter(({ tasks }) => tasks.length > 0)) {
    last = { needs: [last], rollout };
    nodes.push(last);
  }
  return last;
}

function wasBuilt({ byKey }: Census, key: string): boolean {
  const presence = byKey.get(key);
  if (presence?.status === "present") return !isCreating(presence.guest.mark);
  const isUnseen = presence?.status === "unknown" || presence?.status === "conflict";
  return isUnseen && presence.record?.created === true && !isCreating(presence.record.mark);
}

/**
 * Moves come first, since other work may take the room that they leave. The exception is a move that restarts a member
 * under a floor: it waits for what brings its group up to strength. Deletions wait for whatever may replace them.
 */
export function orderWork({ fleet, pacings, dissolved, blocked, census }: Ordering): WorkNode[] {
  const first: WorkNode[] = [];
  const moved = chain(
    first,
    [],
    pacings.flatMap(({ moves }) => moves),
  );
  const byName = new Map(pacings.map((pacing) => [pacing.group.name, pacing]));
  const blockedIn = ({ members }: DesiredGroup): string[] =>
    members.map(({ key }) => key).filter((key) => blocked.has(key));
  const groupsBefore = ({ group }: Pacing): WorkNode[] =>
    group.after.flatMap((name) => byName.get(name) ?? []).map((other) => nodesOf(other).done);

  const preludes = new Map<Pacing, { nodes: WorkNode[]; end: WorkNode }>();
  function preludeOf(pacing: Pacing): { nodes: WorkNode[]; end: WorkNode } {
    const known = preludes.get(pacing);
    if (known) return known;
    const nodes: WorkNode[] = [];
    const prelude = { nodes, end: chain(nodes, [moved, ...groupsBefore(pacing)], pacing.prelude) };
    preludes.set(pacing, prelude);
    return prelude;
  }

  const built = new Map<Pacing, GroupNodes>();
  function nodesOf(pacing: Pacing): GroupNodes {
    const known = built.get(pacing);
    if (known) return known;
    const { group, quiet, creates, changes, removals, takesRoomFrom } = pacing;
    const makingRoom = takesRoomFrom.flatMap((name) => byName.get(name) ?? []);
    const nodes = [...preludeOf(pacing).nodes];
    const needs = [pacing, ...makingRoom].map((it) => preludeOf(it).end);
    const afterCreates = chain(nodes, needs, [quiet, creates]);
    const changed = chain(nodes, [afterCreates], [changes]);
    const unbuilt = blockedIn(group).filter((key) => !wasBuilt(census, key));
    const created = { needs: [afterCreates], blockedKeys: unbuilt };
    const shrunk = isReplaceable(group) ? changed : chain(nodes, [changed, created], [removals]);
    const own = { nodes, created, done: { needs: [shrunk], blockedKeys: blockedIn(group) } };
    built.set(pacing, own);
    return own;
  }

  const groups = pacings.map(nodesOf);
  const allCreated = { needs: groups.map(({ created }) => created) };
  const allDone = { needs: groups.map(({ done }) => done) };
  for (const pacing of pacings.filter(({ group }) => isReplaceable(group))) {
    const needs = pacing.group.name === null ? [...nodesOf(pacing).done.needs, allCreated] : [allDone];
    chain(nodesOf(pacing).nodes, needs, [pacing.removals]);
  }
  const nodes = [...first, ...groups.flatMap((it) => it.nodes)];
  for (const [name, tasks] of dissolved) chain(nodes, [allDone], [freeRollout(fleet, name, tasks)]);
  return nodes;
}

/** Whether another group may be taking the place of this one's deleted VMs: it has none left, or is no real group. */
const isReplaceable = ({ name, members }: DesiredGroup): boolean => name === null || members.length === 0;
