import { attributeOf, childOf, element, ensureChild, removeChildren, textOf, type XmlElement } from "../xml.js";

export type Firmware = "bios" | "uefi";

export const NVRAM_FOLDER = "/var/lib/libvirt/qemu/nvram";

export function firmwareOf(definition: XmlElement): Firmware {
  const os = childOf(definition, "os");
  return os?.attributes.firmware === "efi" || attributeOf(os, "loader", "type") === "pflash" ? "uefi" : "bios";
}

/** The file of the UEFI variables. Before libvirt 9.2 a saved definition may leave it out, and the name then decides. */
export function nvramOf(definition: XmlElement): string | undefined {
  const os = childOf(definition, "os");
  const nvram = childOf(os, "nvram");
  if (childOf(nvram, "source")) return attributeOf(nvram, "source", "file");
  const isImplied = os?.attributes.firmware === "efi" && attributeOf(os, "loader", "stateless") !== "yes";
  return textOf(nvram) || (isImplied ? nvramFor(textOf(childOf(definition, "name")) ?? "") : undefined);
}

/** Writes down a file that the name only implies, so that the guest keeps its variables under another name. */
export function pinNvram(definition: XmlElement): void {
  const path = nvramOf(definition);
  const nvram = path && ensureChild(ensureChild(definition, "os"), "nvram");
  if (nvram && nvram.children.length === 0) nvram.children.push(path);
}

/** UEFI variables are kept under the id, since the default of a file under the name would not follow a rename. */
export const nvramFor = (id: string): string => `${NVRAM_FOLDER}/${id}_VARS.fd`;
export const tpmStateOf = (id: string): string => `/var/lib/libvirt/swtpm/${id}`;

export function setFirmware(definition: XmlElement, firmware: Firmware, nvram: string): void {
  if (firmwareOf(definition) === firmware) return;
  const os = ensureChild(definition, "os");
  removeChildren(os, ({ name }) => ["loader", "nvram", "firmware"].includes(name));
  delete os.attributes.firmware;
  if (firmware === "bios") return;
  os.attributes.firmware = "efi";
  os.children.push(
    element("firmware", {}, element("feature", { enabled: "no", name: "secure-boot" })),
    element("nvram", {}, nvram),
  );
}
