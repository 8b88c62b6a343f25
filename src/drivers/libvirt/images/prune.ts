import { DroverError } from "../../../base/errors.js";
import type { FoundImage } from "../../capabilities.js";
import type { Answers, Site } from "../connect/site.js";
import { groupById } from "../observe/copies.js";
import { baseName } from "../storage/names.js";
import { MIB, pathOf, type Volume } from "../storage/pools.js";
import { deleteVolume } from "../storage/volumes.js";
import { checksumOf, receiptIn } from "./stored.js";
import { readStock, type Stock, withOutsiders } from "./uses.js";

/** One file, as each host that has it in a pool sees it. */
type Views = Stock["volumes"];

function whyNeeded(views: Views, all: Views, { answers, silent }: Answers<Stock>): string | undefined {
  const seers = answers.filter(({ session }) => views.some(({ pool }) => pool.session === session));
  for (const { session, uses } of seers) {
    // Links give a file many paths, so any file of this name counts, unless it is known to be another copy.
    const others = all.filter((it) => it.pool.session === session && !views.includes(it)).map(pathOf);
    const use = uses.find(({ path }) => baseName(path) === views[0]?.name && !others.includes(path));
    if (use) return use.by;
  }
  const unread = seers.find(({ unread }) => unread)?.unread;
  if (unread) return `a volume that may be in the making in the pool "${unread.name}" on ${unread.session.name}`;
  const isLocal = ({ pool }: Volume): boolean =>
    pool.type === "dir" &&
    seers.length === 1 &&
    answers.some((other) => !seers.includes(other) && other.pools.some(({ path }) => path === pool.path));
  const [absent] = silent;
  return absent && !views.every(isLocal) ? `${absent.host}, which does not answer and may share the pool` : undefined;
}

/** Each copy, also one that a killed upload left unfinished. Hosts share a file that changed in the same nanosecond. */
function copiesIn(stocks: Answers<Stock>): { image: FoundImage; volume: Volume }[] {
  const all = stocks.answers.flatMap(({ volumes }) => volumes).filter(({ name }) => checksumOf(name));
  const files = groupById(all, ({ name, changed, pool }) => `${name} ${changed ?? pool.session.name}`);
  return [...files.values()].flatMap((views) => {
    const [volume] = views;
    const checksum = volume && checksumOf(volume.name);
    if (!volume || !checksum) return [];
    const neededBy = whyNeeded(views, all, stocks);
    const host = views.length > 1 ? null : volume.pool.session.name;
    const sizeMiB = Math.ceil(volume.fileBytes / MIB);
    return [{ volume, image: { checksum, id: pathOf(volume), host, sizeMiB, ...(neededBy && { neededBy }) } }];
  });
}

export async function listImages(site: Site): Promise<FoundImage[]> {
  return copiesIn(await site.survey(readStock)).map(({ image }) => image);
}

export async function removeImage(site: Site, { id, host, checksum }: FoundImage): Promise<void> {
  const { answers, silent } = await site.survey(readStock);
  const copies = copiesIn({ answers: await Promise.all(answers.map(withOutsiders)), silent });
  const copy = copies.find(({ image }) => image.id === id && image.host === host);
  const neededBy = copy ? copy.image.neededBy : silent[0] && `${silent[0].host}, which does not answer`;
  if (neededBy) throw new DroverError("busy", `It is needed by ${neededBy}.`);
  if (!copy) return;
  // The receipt goes first, so that none is ever left to vouch for a later, unfinished upload.
  await deleteVolume(receiptIn(copy.volume.pool, checksum));
  await deleteVolume(copy.volume);
}
