import { printable, suggest } from "../../../base/text.js";
import type { Collection, Query } from "../api/api.js";
import { IMAGES } from "../api/collections.js";
import { type Image, imageSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import type { Refuse } from "./resolved.js";

interface Named {
  id: string;
  name?: string | null | undefined;
}

const isUuid = (text: string): boolean => /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(text);

/** A listing that all VMs of an operation share. */
export function listOnce<T>({ api, context }: Call, collection: Collection<T>, query: Query = {}): Promise<T[]> {
  return context.once(`${collection.path} ${JSON.stringify(query)}`, () => api.list(collection, query));
}

/** The one thing with this id or name. Names need not be unique, and a guess could be the wrong one. */
export function pick<T extends Named>(noun: string, word: string, among: readonly T[], fail: (why: string) => void) {
  const byId = among.filter(({ id }) => id === word);
  const matches = byId.length > 0 ? byId : among.filter(({ name }) => name === word);
  if (matches.length === 1) return matches[0];
  const names = among.flatMap(({ name }) => name || []);
  const why =
    matches.length === 0
      ? `There is no ${noun} "${word}". ${suggest(word, names)}`
      : `Several ${noun}s are named "${word}". Give one's id: ${matches.map(({ id }) => id).join(", ")}.`;
  fail(printable(why));
  return undefined;
}

/** Like `pick`, for a collection that may be long: it is listed whole only to suggest a name. */
export async function search<T extends Named>(
  call: Call,
  [noun, collection, query]: [noun: string, collection: Collection<T>, query?: Query],
  word: string,
  fail: (why: string) => void,
): Promise<T | undefined> {
  const likely = await listOnce(call, collection, isUuid(word) ? { id: word } : { ...query, name: word });
  const isThere = likely.some(({ id, name }) => id === word || name === word);
  return pick(noun, word, isThere ? likely : await listOnce(call, collection, query), fail);
}

export async function findImage(call: Call, word: string, refuse: Refuse): Promise<Image | undefined> {
  // A hidden or community image is in no listing, but can be had by its id.
  const read = () => call.api.find("image", `/images/${word}`, undefined, imageSchema);
  const image =
    (isUuid(word) ? await call.context.once(`image ${word}`, read) : undefined) ??
    (await search(call, ["active image", IMAGES, { status: "active" }], word, (why) => refuse("image", why)));
  if (!image || image.status === "active") return image;
  return refuse("image", `This image is ${printable(image.status)}. Only an active one can be used.`);
}
