import { labelOf } from "./build-model.js";
import { bulkOf, type Model, type Node } from "./model.js";
import type { Tolerance } from "./types.js";

export const MOST_LOSSES = 20_000;

function* combinations(nodes: readonly Node[], count: number, from = 0): Generator<Node[]> {
  if (count === 0) yield [];
  for (let index = from; count > 0 && index <= nodes.length - count; index++) {
    for (const rest of combinations(nodes, count - 1, index + 1)) yield [nodes[index] as Node, ...rest];
  }
}

function firstOf(losses: Iterable<Node[]>): Node[][] {
  const first: Node[][] = [];
  for (const loss of losses) if (first.push(loss) > MOST_LOSSES) break;
  return first;
}

function byLabel(nodes: readonly Node[], label: string): Node[][] {
  const zones = new Map<string | Node, Node[]>();
  for (const node of nodes) {
    const zone = labelOf(node.host, label) ?? node;
    zones.set(zone, [...(zones.get(zone) ?? []), node]);
  }
  return [...zones.values()];
}

/** The sets of hosts that may be lost together. Where there are too many to try, those of the fullest hosts. */
export function lossesOf({ nodes, typical }: Model, tolerate: Tolerance): { losses: Node[][]; areAll: boolean } {
  if ("label" in tolerate) return { losses: byLabel(nodes, tolerate.label), areAll: true };
  const count = Math.min(tolerate.hosts, nodes.length);
  const losses = count === 0 ? [] : firstOf(combinations(nodes, count));
  if (losses.length <= MOST_LOSSES) return { losses, areAll: true };
  const fullestFirst = nodes.toSorted((a, b) => bulkOf(b, typical) - bulkOf(a, typical));
  return { losses: firstOf(combinations(fullestFirst, count)).slice(0, MOST_LOSSES), areAll: false };
}
