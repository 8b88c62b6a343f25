import type { Operation } from "../operation.js";
import { type ListedTemplate, readTemplate, type Template } from "./catalog.js";

/** The hardware that stock cloud images expect. A VM's interfaces come from its spec. */
export const IMAGE_HARDWARE = {
  ostype: "l26",
  cpu: "x86-64-v2-AES",
  memory: "1024",
  scsihw: "virtio-scsi-single",
  serial0: "socket",
  agent: "1",
  boot: "order=scsi0",
};

const PREFIX = "drover-image-";

export const imageTemplateName = (checksum: string): string => PREFIX + checksum.replace(/^\w+:/, "").slice(0, 12);
export const isImageTemplateName = (name: string): boolean => name.startsWith(PREFIX);

export const imageDescription = (checksum: string): string => `Drover made this template from the image ${checksum}.`;

/** The templates that Drover made from images. One that was cloned by hand has another name. */
export async function imageTemplates(
  operation: Operation,
  listed: readonly ListedTemplate[],
): Promise<(Template & { checksum: string })[]> {
  const candidates = listed.filter(({ name, reachable }) => reachable && isImageTemplateName(name));
  const templates = await Promise.all(candidates.map((each) => readTemplate(operation, each)));
  return templates.flatMap((template) => {
    const checksum = /\bsha(256|512):[0-9a-f]+/.exec(template?.text ?? "")?.[0];
    return template && checksum && template.name === imageTemplateName(checksum) ? [{ ...template, checksum }] : [];
  });
}
