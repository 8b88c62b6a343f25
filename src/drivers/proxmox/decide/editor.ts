import type { Wanted } from "../../driver.js";
import type { Template } from "../read/catalog.js";
import { type Guest, isUnbuilt, rootOf } from "../read/guest.js";
import type { Resolved } from "./resolved.js";

/** Values to write, with `null` for a key to remove. */
export type Edits = Record<string, string | null>;

export type Want = Wanted<Resolved>;

/** The keys that one part of a spec asks for, with `undefined` for a key to leave alone. */
export type Editor = (guest: Guest, want: Want) => Record<string, string | null | undefined>;

/** The storage for volumes that name none of their own. */
export function homeStorage(guest: Guest, { vm, resolved }: Want): string {
  const source = resolved.sources[guest.node];
  return vm.storage ?? rootOf(guest)?.storage ?? source?.template.root.storage ?? "";
}

/** The template of a VM that is still to be built. */
export const templateOf = (guest: Guest, { resolved }: Want): Template | undefined =>
  isUnbuilt(guest) ? resolved.sources[guest.node]?.template : undefined;

export const saved = ({ config, pending }: Guest): Guest["config"] =>
  Object.fromEntries(Object.entries({ ...pending, ...config }).map(([key, value]) => [key, value ?? ""]));

export const joined = (list: readonly string[] | undefined, separator: string): string | null | undefined =>
  list && (list.join(separator) || null);
