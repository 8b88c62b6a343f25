import { decode, ExtData, encode } from "@msgpack/msgpack";
import { UNKNOWN } from "drover/resource";
import type { Value } from "./messages.js";

/** A Terraform type, in the JSON form that the protocol uses. */
export type Type =
  | "string"
  | "number"
  | "bool"
  | "dynamic"
  | ["list" | "set" | "map", Type]
  | ["tuple", Type[]]
  | ["object", Record<string, Type>];

export interface Attribute {
  type: Type;
  /** Who gives the value: the user must, the user may, or the provider does. */
  is: "required" | "optional" | "computed";
  description: string;
  sensitive?: boolean;
}

export type Attributes = Record<string, Attribute>;

/** A block's attributes as plain JSON, with `UNKNOWN` for what is not known yet. */
export type Values = Record<string, unknown>;

const unpack = (value: Value): Values | null => decode(value.msgpack ?? encode(null)) as Values | null;

const mapValues = <T>(object: Record<string, T>, change: (value: T, key: string) => unknown): Values =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));

function toJson(wire: unknown, type: Type): unknown {
  if (wire === null || wire === undefined) return null;
  // Extension 0 is a plain unknown, and others are unknowns of which something is known.
  if (wire instanceof ExtData) return UNKNOWN;
  if (type === "dynamic") {
    const [actualType, value] = wire as [Uint8Array, unknown];
    return toJson(value, JSON.parse(Buffer.from(actualType).toString()));
  }
  // A number that no float holds exactly, such as 0.1, arrives as text.
  if (typeof type === "string") return type === "number" ? Number(wire) : wire;
  const [kind, inner] = type;
  if (kind === "object") return mapValues(inner, (field, name) => toJson((wire as Values)[name], field));
  if (kind === "tuple") return inner.map((item, index) => toJson((wire as unknown[])[index], item));
  if (kind === "map") return mapValues(wire as Values, (item) => toJson(item, inner));
  return (wire as unknown[]).map((item) => toJson(item, inner));
}

/** Reads a block, or `null` where Terraform says that there is none. */
export function readBlock(value: Value, attributes: Attributes): Values | null {
  const wire = unpack(value);
  return wire && mapValues(attributes, ({ type }, name) => toJson(wire[name], type));
}

const isBlock = (value: unknown): value is Values =>
  typeof value === "object" && value !== null && !Array.isArray(value);

function toWire(value: unknown): unknown {
  if (value === UNKNOWN) return new ExtData(0, new Uint8Array(1));
  return isBlock(value) ? mapValues(value, toWire) : value;
}

/** Sets computed attributes. The others go back as they came, since Terraform wants their types unchanged too. */
export function withComputed(value: Value, computed: Values): Value {
  return { msgpack: encode({ ...unpack(value), ...mapValues(computed, toWire) }) };
}

/** Fills in what the plan left unknown. What it knew must not change, so a later refresh corrects that. */
export function fulfil(planned: unknown, actual: unknown): unknown {
  if (planned === UNKNOWN) return actual ?? null;
  return isBlock(planned) ? mapValues(planned, (item, name) => fulfil(item, Object(actual)[name])) : planned;
}

export const NOTHING: Value = { msgpack: encode(null) };
