import type { Mark } from "../../../model/mark.js";
import { type Domain, isOwnFile } from "./domain.js";

const NOTE = "libvirtDisks";

/**
 * Notes in a mark where the root and declared disks are, if their names do not tell. The store keeps the mark, so
 * they can still be found when the host and its definition are lost.
 */
export function noteForeignDisks(mark: Mark, domain: Domain): Mark {
  const paths = domain.disks
    .filter(({ role, name }) => role === "root" || mark.disks.some((disk) => disk.name === name))
    .flatMap(({ path }) => (path === undefined || isOwnFile({ ...domain, mark }, path) ? [] : [path]));
  const { [NOTE]: noted, ...others } = mark.notes ?? {};
  if (paths.length === 0 && noted === undefined) return mark;
  return { ...mark, notes: paths.length > 0 ? { ...others, [NOTE]: paths.join("\n") } : others };
}

export const foreignDisksOf = ({ notes }: Mark): string[] => notes?.[NOTE]?.split("\n") ?? [];
