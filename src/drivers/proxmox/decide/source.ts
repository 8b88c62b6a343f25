import type { Storage, Template } from "../read/catalog.js";
import { drivesOf, isBaseVolume } from "../read/config.js";

/** How a template becomes a VM on one node. */
export interface Source {
  template: Template;
  full: boolean;
  /** The storage to copy to, if it is not the template's. */
  storage: string | undefined;
  /** The clone itself ends on the node. Otherwise it is made beside the template and then migrated. */
  direct: boolean;
  /** Clones with the same queue compete for one storage lock. */
  queue: string;
  /** The template is yet to be made, from an image that is uploaded to this storage. */
  staging?: string;
}

export interface CloneWish {
  storage: string | undefined;
  clone: "linked" | "full" | undefined;
}

const WITHOUT_LINKED_CLONES = ["lvm", "iscsi", "iscsidirect"];

/** The way from `template` to `node`, or the reason why there is none. */
export function sourceFor(
  template: Template,
  node: string,
  wish: CloneWish,
  storages: readonly Storage[],
): Source | string {
  const on = (where: string, id: string): Storage | undefined =>
    storages.find((each) => each.node === where && each.id === id);
  const drives = drivesOf(template.config).filter(({ kind, storage }) => kind !== "unused" && storage);
  const isShared = (id: string): boolean => on(template.node, id)?.shared ?? false;
  const home = template.root.storage;
  const target = wish.storage ?? home;
  const moves = node !== template.node;
  const it = `the template ${template.vmid} on ${template.node}`;

  if (!on(node, target)) return `it has no storage "${target}"`;
  if (!on(template.node, target)) return `${it} cannot be copied to "${target}", which that node lacks`;
  const allShared = drives.every(({ storage }) => isShared(storage));
  // Proxmox links every volume or none.
  const volumes = drives.filter(({ kind }) => kind === "disk" || kind === "firmware");
  const canLink =
    target === home &&
    volumes.every(
      ({ volid, storage }) =>
        isBaseVolume(volid) && !WITHOUT_LINKED_CLONES.includes(on(template.node, storage)?.type ?? ""),
    );
  const canTravel = volumes.every(({ storage }) => isShared(storage));
  if (wish.clone === "linked") {
    if (!canLink) return `a linked clone of ${it} cannot be made on "${target}"`;
    if (moves && !canTravel) return `a linked clone of ${it} cannot leave that node's local storage`;
  }
  // A linked clone on local storage could never migrate, so it is made only on request.
  const full = wish.clone ? wish.clone === "full" : !(canLink && canTravel);
  const isScattered =
    full && wish.storage !== undefined && drives.some((drive) => drive.kind !== "cdrom" && drive.storage !== target);
  const storage = target === home && !isScattered ? undefined : target;

  for (const drive of moves ? drives : []) {
    if (drive.kind === "cdrom" && !isShared(drive.storage)) return `${it} holds the local CD image ${drive.volid}`;
    const endsOn = drive.kind === "cdrom" ? drive.storage : (storage ?? drive.storage);
    if (!on(node, endsOn)) return `it has no storage "${endsOn}", which ${it} uses`;
  }
  const queue = isShared(target) ? target : `${template.node}/${target}`;
  return { template, full, storage, direct: !moves || (allShared && isShared(target)), queue };
}

/** Of several templates of one name, the node's own is best, then one that needs no migration. */
export function bestSource(
  templates: readonly Template[],
  node: string,
  wish: CloneWish,
  storages: readonly Storage[],
): Source | string {
  const ways = templates.map((template) => sourceFor(template, node, wish, storages));
  const sources = ways.filter((way) => typeof way !== "string");
  const own = sources.find(({ template }) => template.node === node);
  return own ?? sources.find(({ direct }) => direct) ?? sources[0] ?? ways[0] ?? "the template's node does not answer";
}
