import { isPlainObject } from "../../base/json.js";
import type { MergedDocument } from "./bases.js";
import type { FilePosition } from "./faults.js";
import type { SourceDocument } from "./parse.js";
import { positionOf } from "./values.js";

type Key = string | number;

const splitPath = (path: string): Key[] =>
  [...path.matchAll(/\[(\d+)\]|[^.[]+/g)].map(([field, index]) => (index === undefined ? field : Number(index)));

const child = (parent: unknown, key: Key): unknown => Object(parent)[key];
const nameOf = (item: unknown): unknown => (isPlainObject(item) ? item.name : undefined);

/** How far one layer goes along a path of the merged document. */
function follow(layer: SourceDocument, merged: unknown, path: Key[]): { depth: number; position: FilePosition } {
  let position: FilePosition = { file: layer.file, line: layer.line };
  let [here, there]: unknown[] = [layer.value, merged];
  const { mount = [] } = layer;
  if (path.length <= mount.length && mount.length > 0) return { depth: 0, position };
  for (const [depth, step] of path.entries()) {
    there = child(there, step);
    // A named entry may have another index in the layer than it has after merging.
    const name = nameOf(there);
    const toMount = mount[depth];
    if (toMount !== undefined) {
      if (typeof toMount === "string" ? toMount === step : toMount.name === name) continue;
      return { depth: 0, position };
    }
    const key =
      Array.isArray(here) && name !== undefined && nameOf(child(here, step)) !== name
        ? here.findIndex((item) => nameOf(item) === name)
        : step;
    const next = positionOf(Object(here), key);
    if (!next) return { depth, position };
    [position, here] = [next, child(here, key)];
  }
  return { depth: path.length, position };
}

/** The file and line that gave the value at `path`, or else the nearest thing that holds it. */
export function locate(document: Pick<MergedDocument, "value" | "layers">, path: string): FilePosition {
  const steps = splitPath(path);
  return document.layers
    .map((layer) => follow(layer, document.value, steps))
    .reduce((best, found) => (found.depth > best.depth ? found : best)).position;
}
