import { printable, suggest } from "../../../base/text.js";
import type { Collection, Query } from "../api/api.js";
import { getImage, IMAGES, NETWORKS, SECURITY_GROUPS } from "../api/collections.js";
import type { Access } from "../api/session.js";
import type { Image, Network } from "../api/wire.js";
import type { Call } from "../connection.js";
import type { Refuse } from "./resolved.js";

export interface Named {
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

/** A kind of thing that is found by name. */
export interface Kind<T> {
  noun: string;
  collection: Collection<T>;
  query?: Query;
  /** Stands before the name in a filter. */
  operator?: string;
  /** An administrator sees every project's things. Of those that share a name, these come first. */
  isOurs?(thing: T, access: Access): boolean;
}

/** Like `pick`, for a collection that may be long: it is listed whole only to suggest a name. */
export async function search<T extends Named>(
  call: Call,
  { noun, collection, query, operator = "", isOurs }: Kind<T>,
  word: string,
  fail: (why: string) => void,
): Promise<T | undefined> {
  const isIt = ({ id, name }: T): boolean => id === word || name === word;
  const likely = await listOnce(call, collection, isUuid(word) ? { id: word } : { ...query, name: operator + word });
  const among = likely.some(isIt) ? likely : await listOnce(call, collection, query);
  const access = await call.api.access();
  const ours = among.filter((thing) => access.isAdmin && isIt(thing) && isOurs?.(thing, access));
  return pick(noun, word, ours.length > 0 ? ours : among, fail);
}

export const NETWORK: Kind<Network> = {
  noun: "network",
  collection: NETWORKS,
  isOurs: (network, { projectId }) => network.project_id === projectId || !!network.shared,
};

export const securityGroupIn = (projectId: string): Kind<Named> => ({
  noun: "security group",
  collection: SECURITY_GROUPS,
  query: { project_id: projectId },
});

const IMAGE: Kind<Image> = {
  noun: "active image",
  collection: IMAGES,
  query: { status: "active" },
  // Glance reads what stands before a name's first colon as an operator.
  operator: "eq:",
  isOurs: ({ owner, visibility }, { projectId }) => owner === projectId || visibility === "public",
};

export async function findImage(call: Call, word: string, refuse: Refuse): Promise<Image | undefined> {
  // A hidden or community image is in no listing, but can be had by its id.
  const image =
    (isUuid(word) ? await call.context.once(`image ${word}`, () => getImage(call.api, word)) : undefined) ??
    (await search(call, IMAGE, word, (why) => refuse("image", why)));
  if (!image || image.status === "active") return image;
  return refuse("image", `This image is ${printable(image.status)}. Only an active one can be used.`);
}
