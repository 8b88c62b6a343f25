import { bulkOf, type Model, type Node, type Unit } from "./model.js";
import { hardestFirst } from "./order.js";
import { placeByRank } from "./strategies.js";

/** First-fit decreasing: hosts in use come first, fullest first, and then empty ones, largest first. */
export function pack(model: Model, units: readonly Unit[]): void {
  const rank = (node: Node): number =>
    node.units.length > 0 ? -1e9 - bulkOf(node, node.capacity) : -bulkOf(node.capacity, model.typical);
  const ranks = new Map([...model.nodes].sort((a, b) => rank(a) - rank(b)).map((node, index) => [node, index]));
  placeByRank(model, hardestFirst(model, units), (node) => ranks.get(node) ?? 0);
}
