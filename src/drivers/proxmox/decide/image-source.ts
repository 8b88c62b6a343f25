import type { Operation } from "../operation.js";
import { fetchTemplates, type Storage, storages, type Template } from "../read/catalog.js";
import { readDrive } from "../read/config.js";
import { IMAGE_HARDWARE, imageTemplateName, imageTemplates } from "../read/images.js";
import type { Want } from "./editor.js";
import { bestSource, type CloneWish, type Source, sourceFor } from "./source.js";

const roomiest = (candidates: readonly Storage[]): Storage | undefined =>
  [...candidates].sort((a, b) => Number(b.shared) - Number(a.shared) || (b.freeMiB ?? 0) - (a.freeMiB ?? 0))[0];

/** The way to `node` from an image's template: one that exists, or else one that `ensure` is to make there. */
export function imageSourceFor(
  checksum: string,
  templates: readonly Template[],
  node: string,
  wish: CloneWish,
  all: readonly Storage[],
): Source | string {
  const existing = bestSource(templates, node, wish, all);
  if (typeof existing !== "string" && existing.direct) return existing;
  const takes = (content: string): Storage[] =>
    all.filter((each) => each.node === node && each.content.includes(content));
  const [staging, home] = [roomiest(takes("import")), wish.storage ?? roomiest(takes("images"))?.id];
  if (!staging || !home) {
    if (typeof existing !== "string") return existing;
    return staging
      ? "it has no storage for disk images"
      : 'none of its storages takes uploaded images. Add the content type "import" to one, which needs Proxmox VE 8.4';
  }
  const scsi0 = `${home}:base-0-disk-0`;
  const config = { ...IMAGE_HARDWARE, scsi0, ide2: `${home}:cloudinit` };
  const template = {
    node,
    vmid: 0,
    name: imageTemplateName(checksum),
    reachable: true,
    text: "",
    config,
    root: readDrive("scsi0", scsi0),
  };
  const source = sourceFor(template, node, wish, all);
  return typeof source === "string" ? source : { ...source, staging: staging.id };
}

/** The template that stands for a planned one by now, if there is one. */
export async function madeSource(operation: Operation, { vm }: Want, planned: Source): Promise<Source | undefined> {
  const made = (await imageTemplates(operation, await fetchTemplates(operation))).filter(
    ({ checksum }) => checksum === vm.image,
  );
  const { node, root } = planned.template;
  const source = bestSource(made, node, { storage: root.storage, clone: vm.clone }, await storages(operation));
  return typeof source !== "string" && source.direct ? source : undefined;
}
