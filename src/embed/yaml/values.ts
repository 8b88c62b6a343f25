import { isAlias, isMap, isScalar, type ParsedNode, type Scalar, type YAMLMap, type YAMLSeq } from "yaml";
import { isPlainObject } from "../../base/json.js";
import { type FilePosition, refuse } from "./faults.js";

type Key = string | number;

interface Reading {
  value: unknown;
  size: number;
}

export const MOST_VALUES = 1_000_000;
const CHARACTERS_PER_VALUE = 64;
const DEEPEST_VALUE = 64;

const positions = new WeakMap<object, Map<Key, FilePosition>>();

/** Where a field or an entry of an object or a list that was read from a file is written. */
export const positionOf = (parent: object, key: Key): FilePosition | undefined => positions.get(parent)?.get(key);

// `1.10` and `0042` would not survive as numbers, so they stay text until a field is known to want a number.
const scalarValue = ({ value, source }: Scalar.Parsed): unknown =>
  typeof value === "number" && String(value) !== source ? source : value;

/**
 * Turns the nodes of one file into plain values. Unlike the `yaml` package's own conversion, it notes each field's
 * line, and limits aliases by what they expand to, so that a thousand VMs can share one anchor.
 */
export function createReader(at: (offset: number) => FilePosition): (node: ParsedNode | null) => Reading {
  const anchors = new Map<string, (Reading & { height: number }) | undefined>();
  let total = 0;
  let deepest = 0;

  function readList(node: YAMLSeq.Parsed, depth: number): unknown[] {
    const list = node.items.map((item) => read(item, depth + 1));
    positions.set(list, new Map(node.items.map((item, index) => [index, at((item.range ?? node.range)[0])])));
    return list;
  }

  function readFields(node: YAMLMap.Parsed, depth: number): Record<string, unknown> {
    const fields = new Map<string, unknown>();
    const places = new Map<Key, FilePosition>();
    const inherited: Record<string, unknown>[] = [];
    for (const { key, value: item } of node.items) {
      const position = at((key ?? node).range[0]);
      if (!isScalar(key)) refuse(position, "A field's name must be text. Is this a template that was not filled in?");
      const name = String(read(key, depth));
      const value = read(item, depth + 1);
      if (name === "<<") {
        const sources: unknown[] = Array.isArray(value) ? value : [value];
        if (!sources.every(isPlainObject)) refuse(position, "`<<` takes an alias of fields, such as `<<: *common`.");
        for (const source of sources) inherited.push(source);
        continue;
      }
      const first = places.get(name);
      if (first) refuse(position, `This field is given twice, first on line ${first.line}. Remove one.`, name);
      // Lists merge by `name` only where it is text.
      fields.set(name, name === "name" && typeof value === "number" ? String(value) : value);
      places.set(name, position);
    }
    for (const source of inherited) {
      for (const [name, position] of positions.get(source) ?? []) {
        if (places.has(name)) continue;
        fields.set(String(name), source[name]);
        places.set(name, position);
      }
    }
    const object = Object.fromEntries(fields);
    positions.set(object, places);
    return object;
  }

  function count(node: ParsedNode, size: number, depth: number): void {
    total += size;
    deepest = Math.max(deepest, depth);
    if (total <= MOST_VALUES && depth <= DEEPEST_VALUE) return;
    const limit = total > MOST_VALUES ? `${MOST_VALUES} values` : `${DEEPEST_VALUE} levels`;
    refuse(at(node.range[0]), `With its aliases expanded, the file passes the limit of ${limit} here.`);
  }

  function read(node: ParsedNode | null, depth: number): unknown {
    if (!node) return null;
    if (isAlias(node)) {
      const target = anchors.get(node.source);
      const cause = anchors.has(node.source) ? "is used inside its own anchor" : "has no anchor before it in this file";
      if (!target) refuse(at(node.range[0]), `The alias *${node.source} ${cause}.`);
      count(node, target.size, depth + target.height);
      return target.value;
    }
    const [before, deepestBefore] = [total, deepest];
    if (node.anchor) anchors.set(node.anchor, undefined);
    deepest = depth;
    count(node, 1 + (isScalar(node) ? Math.floor(node.source.length / CHARACTERS_PER_VALUE) : 0), depth);
    const value = isScalar(node) ? scalarValue(node) : isMap(node) ? readFields(node, depth) : readList(node, depth);
    if (node.anchor) anchors.set(node.anchor, { value, size: total - before, height: deepest - depth });
    deepest = Math.max(deepest, deepestBefore);
    return value;
  }

  return (node) => {
    const before = total;
    return { value: read(node, 0), size: total - before };
  };
}
