import * as z from "zod/mini";
import { messageOf } from "../../../base/errors.js";
import { fields } from "../../../base/schema.js";
import { childOf, childrenOf, ensureChild, parseXml, removeChildren, textOf, type XmlElement } from "../xml.js";

/** What a VM's spec cannot say, under `driverOptions.libvirt`. */
export interface LibvirtVmOptions {
  /** The machine type of a new VM, such as `"q35"`. By default `"pc"`, or `"q35"` with UEFI. */
  machine?: string;
  /**
   * A `<domain>` element to merge into the definition. The children of `<devices>` are added. Any other element is
   * merged with the one of its name: its attributes and children replace theirs.
   */
  xml?: string;
}

declare global {
  namespace Drover {
    interface DriverOptions {
      libvirt?: LibvirtVmOptions;
    }
  }
}

const RESERVED = ["name", "uuid", "title", "description", "metadata", "memory", "currentMemory", "vcpu"];

function faultOf(xml: string): string | undefined {
  try {
    const root = parseXml(xml);
    if (root.name !== "domain") return "Wrap it in <domain>…</domain>, with devices inside <devices>.";
    const reserved = childrenOf(root).find(({ name }) => RESERVED.includes(name));
    if (reserved) return `Drover writes <${reserved.name}> itself. Declare it in the VM's own fields.`;
    return childOf(childOf(root, "os"), "type") && "Drover writes <os><type> itself. Use machine.";
  } catch (error) {
    return messageOf(error);
  }
}

export const hatchSchema: z.ZodMiniType<LibvirtVmOptions> = fields({
  machine: z.optional(z.string().check(z.regex(/^[\w.-]+$/, { error: 'Expected a machine type, such as "q35".' }))),
  xml: z.optional(
    z.string().check(z.refine((xml) => faultOf(xml) === undefined, { error: ({ input }) => faultOf(String(input)) })),
  ),
});

/** The hatch as it may be noted in metadata, which read-only users can see. */
export const withoutPasswords = (xml: string): string => xml.replace(/\spasswd\s*=\s*("[^"]*"|'[^']*')/g, "");

/** Whether `node` is `pattern` with whatever libvirt has filled in. It rewrites sizes, so those are not compared. */
function fits(node: XmlElement, pattern: XmlElement): boolean {
  const isSize = "unit" in pattern.attributes || "unit" in node.attributes;
  const text = textOf(pattern)?.trim();
  return (
    node.name === pattern.name &&
    Object.entries(pattern.attributes).every(
      ([key, value]) => key === "unit" || node.attributes[key]?.toLowerCase() === value.toLowerCase(),
    ) &&
    (isSize || !text || textOf(node)?.trim() === text) &&
    childrenOf(pattern).every((part) => childrenOf(node).some((child) => fits(child, part)))
  );
}

/** Takes out what an earlier hatch added. */
export function removeHatch(definition: XmlElement, xml: string): void {
  for (const section of childrenOf(parseXml(xml))) {
    const present = childOf(definition, section.name);
    for (const part of childrenOf(section)) {
      const candidates = childrenOf(present, part.name);
      const added = section.name === "devices" ? candidates.findLast((it) => fits(it, part)) : candidates[0];
      removeChildren(present, (child) => child === added);
    }
    for (const key of Object.keys(section.attributes)) delete present?.attributes[key];
    if (present && childrenOf(present).length === 0 && Object.keys(present.attributes).length === 0) {
      removeChildren(definition, (child) => child === present);
    }
  }
}

export function addHatch(definition: XmlElement, xml: string): void {
  const hatch = parseXml(xml);
  Object.assign(definition.attributes, hatch.attributes);
  for (const section of childrenOf(hatch)) {
    const present = ensureChild(definition, section.name);
    Object.assign(present.attributes, section.attributes);
    const names = childrenOf(section).map(({ name }) => name);
    if (section.name !== "devices") removeChildren(present, ({ name }) => names.includes(name));
    if (textOf(section)?.trim()) present.children = [];
    present.children.push(...section.children);
  }
}
