import * as z from "zod/mini";
import type { CallOptions } from "../base/call.js";
import { ValidationError } from "../base/errors.js";
import { isPlainObject, type Json } from "../base/json.js";
import { abortable } from "../base/signals.js";
import { keyedMutex } from "./keyed-mutex.js";
import { recordSet } from "./records.js";
import type { Store } from "./store.js";

export interface Remembered {
  once(key: string, make: () => unknown, options: CallOptions): Promise<Json>;
  get(key: string, options: CallOptions): Promise<Json | undefined>;
  forget(key: string, options: CallOptions): Promise<void>;
  all(options: CallOptions): Promise<Map<string, Json>>;
}

const DEEPEST = 100;

// The depth also ends a cycle.
function isJson(value: unknown, depth = 0): value is Json {
  if (value === null || typeof value === "string" || typeof value === "boolean") return true;
  if (typeof value === "number") return Number.isFinite(value);
  if (depth === DEEPEST) return false;
  if (Array.isArray(value)) return Array.from(value).every((item) => isJson(item, depth + 1));
  return isPlainObject(value) && Object.values(value).every((item) => item === undefined || isJson(item, depth + 1));
}

/** Values that are made once and then kept. */
export function remembered(store: Store): Remembered {
  const records = recordSet<Json>(
    store,
    "once/",
    z.custom<Json>((value) => isJson(value)),
  );
  const inTurn = keyedMutex();
  return {
    once: (key, make, options) =>
      inTurn(key, options.signal, async () => {
        const known = await records.get(key, options);
        if (known !== undefined) return known;
        const made = await abortable(Promise.resolve(make()), options.signal);
        if (!isJson(made)) {
          const message = "Return plain JSON. A Date, a Map, NaN or undefined would not come back the same.";
          throw new ValidationError(`The value made for ${JSON.stringify(key)}`, [{ path: "", message }]);
        }
        const copy: Json = JSON.parse(JSON.stringify(made));
        return records.update(key, (first) => (first === undefined ? copy : first), options);
      }),
    get: records.get,
    forget: (key, options) => inTurn(key, options.signal, () => records.update(key, () => undefined, options)),
    all: records.list,
  };
}
