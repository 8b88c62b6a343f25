import { randomBytes } from "node:crypto";
import { DroverError, isDroverError } from "../../../base/errors.js";
import type { FoundImage, ImageFile } from "../../capabilities.js";
import { says } from "../api/errors.js";
import type { Want } from "../decide/editor.js";
import { madeSource } from "../decide/image-source.js";
import type { Source } from "../decide/source.js";
import { despiteContention, follow, inQueue, type Operation, poll } from "../operation.js";
import { fetchTemplates, storages, type Template } from "../read/catalog.js";
import { storageOf } from "../read/config.js";
import { IMAGE_HARDWARE, imageDescription, imageTemplateName, imageTemplates } from "../read/images.js";
import { withView } from "../read/view.js";
import { spareId } from "../write/scratch.js";

const UPLOAD = /:import\/drover-(sha\d+)-([0-9a-f]+)-\w+\.\w+$/;
const UPLOAD_GRACE_MS = 3_600_000;

/** A name of its own, since Proxmox overwrites a file that another runner may be importing. */
const uploadName = (checksum: string, { format }: ImageFile): string =>
  `drover-${checksum.replace(":", "-")}-${randomBytes(4).toString("hex")}.${format}`;

const deleteUpload = async (operation: Operation, node: string, volid: string): Promise<unknown> =>
  follow(operation, await operation.api.deleteVolume(node, storageOf(volid), volid));

/** One task makes the whole template, and Proxmox clears up after one that fails. */
async function createTemplate(
  operation: Operation,
  { template }: Source,
  checksum: string,
  upload: string,
): Promise<void> {
  const { api, settings, memory } = operation;
  const { node, root } = template;
  const drives = { scsi0: `${root.storage}:0,import-from=${upload},discard=on`, ide2: `${root.storage}:cloudinit` };
  const names = { name: imageTemplateName(checksum), description: imageDescription(checksum), pool: settings.pool };
  const vmid = await spareId(operation);
  try {
    await follow(operation, await api.create(node, { vmid, ...IMAGE_HARDWARE, ...drives, ...names, template: true }));
  } catch (error) {
    if (!says(error, "idInUse") && !says(error, "idTakenMeanwhile")) throw error;
    throw new DroverError("busy", `VMID ${vmid} was taken by another guest.`, { cause: error, retryable: true });
  } finally {
    memory.scratchIds.delete(vmid);
  }
}

export async function ensureImage(
  operation: Operation,
  checksum: string,
  want: Want,
  fetch: () => Promise<ImageFile>,
): Promise<void> {
  const { api, context } = operation;
  const planned = want.resolved.sources[want.host ?? ""];
  const staging = planned?.staging;
  if (!planned || !staging) return;
  const { node } = planned.template;
  await inQueue(operation, `image/${checksum}`, 1, async () => {
    // A runner that was killed may have left its task running.
    await poll(
      operation,
      async () => (await api.activeTasks(node, { typefilter: "qmcreate" })).length === 0 || undefined,
    );
    if (await madeSource(operation, want, planned)) return;
    const file = await fetch();
    const name = uploadName(checksum, file);
    const upload = `${staging}:import/${name}`;
    let mayBeInUse = false;
    try {
      await follow(operation, await api.upload(node, staging, name, file));
      await despiteContention(operation, () => createTemplate(operation, planned, checksum, upload));
    } catch (error) {
      mayBeInUse = isDroverError(error) && error.outcomeUnknown;
      throw error;
    } finally {
      const warn = (why: string): void =>
        context.warn?.(`The upload ${upload} on ${node} may be left behind. ${why} Pruning the images removes it.`);
      if (mayBeInUse) warn("A task may still need it.");
      else await clearUpload(operation, node, upload).catch((error: Error) => warn(error.message));
    }
  });
}

async function clearUpload(operation: Operation, node: string, volid: string): Promise<void> {
  const files = await operation.api.content(node, storageOf(volid), { content: "import" });
  if (files.some((file) => file.volid === volid)) await deleteUpload(operation, node, volid);
}

/** A linked clone's name starts with that of its base. On LVM-thin it does not, and there a clone needs no base. */
async function linkedTo({ api }: Operation, { node, root }: Template): Promise<string | undefined> {
  const volumes = await api.content(node, root.storage, { content: "images" });
  return volumes.find(({ volid }) => volid.startsWith(`${root.volid}/`))?.volid;
}

async function listTemplates(operation: Operation): Promise<FoundImage[]> {
  const [templates, all] = await Promise.all([
    imageTemplates(operation, await fetchTemplates(operation)),
    storages(operation),
  ]);
  const images = templates.map(async (template): Promise<FoundImage> => {
    const { checksum, vmid, node, root, config } = template;
    const [clone, ctime] = [await linkedTo(operation, template), /ctime=(\d+)/.exec(config.meta ?? "")?.[1]];
    const neededBy = clone ? `the linked clone ${clone}` : config.protection === "1" && "Proxmox's protection flag";
    return {
      checksum,
      id: String(vmid),
      host: all.some(({ id, shared }) => id === root.storage && shared) ? null : node,
      sizeMiB: root.sizeMiB,
      ...(ctime && { createdAt: new Date(Number(ctime) * 1000).toISOString() }),
      ...(neededBy && { neededBy }),
    };
  });
  return Promise.all(images);
}

/** Files that a killed runner, or one without Datastore.Allocate, has left behind, each with a node that reaches it. */
function listUploads(operation: Operation): Promise<(FoundImage & { node: string })[]> {
  return withView(operation, async (view) => {
    const all = (await storages(operation)).filter(
      ({ node, content }) => content.includes("import") && view.nodes.get(node),
    );
    const places = new Map(
      all.map((storage) => [storage.shared ? storage.id : `${storage.node}/${storage.id}`, storage]),
    );
    const lists = [...places.values()].map(async ({ id, node, shared }) => {
      const files = (await view.ask(node, () => operation.api.content(node, id, { content: "import" }))) ?? [];
      return files.flatMap(({ volid, size, ctime }) => {
        const [, algorithm, digest] = UPLOAD.exec(volid) ?? [];
        if (!digest) return [];
        const createdMs = (ctime ?? 0) * 1000;
        const isYoung = operation.context.clock.now() - createdMs < UPLOAD_GRACE_MS;
        const facts = { sizeMiB: Math.ceil((size ?? 0) / 2 ** 20), createdAt: new Date(createdMs).toISOString() };
        return [
          {
            checksum: `${algorithm}:${digest}`,
            id: volid,
            node,
            host: shared ? null : node,
            ...facts,
            ...(isYoung && { neededBy: "an import that may be under way" }),
          },
        ];
      });
    });
    return (await Promise.all(lists)).flat();
  });
}

export async function listImages(operation: Operation): Promise<FoundImage[]> {
  const [templates, uploads] = await Promise.all([listTemplates(operation), listUploads(operation)]);
  return [...templates, ...uploads.map(({ node: _node, ...image }) => image)];
}

export async function removeImage(operation: Operation, { id, host, checksum }: FoundImage): Promise<void> {
  const needed = (by: string, cause?: unknown): DroverError =>
    new DroverError("busy", `The image ${id} is needed by ${by}.`, { cause });
  const isIt = (image: FoundImage): boolean => image.id === id && image.host === host && image.checksum === checksum;
  if (UPLOAD.test(id)) {
    const upload = (await listUploads(operation)).find(isIt);
    if (upload?.neededBy) throw needed(upload.neededBy);
    if (upload) await deleteUpload(operation, upload.node, id);
    return;
  }
  const image = (await listTemplates(operation)).find(isIt);
  if (image?.neededBy) throw needed(image.neededBy);
  const template = (await fetchTemplates(operation)).find(({ vmid }) => String(vmid) === id);
  if (template && !template.reachable) throw needed(`the silent node ${template.node}`);
  if (!image || !template) return;
  // Proxmox also sees the clones that these credentials may not.
  await follow(operation, await operation.api.destroy(template)).catch((error: unknown) => {
    throw says(error, "baseInUse") ? needed("a linked clone", error) : error;
  });
}
