import * as z from "zod/mini";
import { messageOf } from "../../../base/errors.js";
import { fields } from "../../../base/schema.js";
import {
  childOf,
  childrenOf,
  element,
  ensureChild,
  formatXml,
  parseXml,
  removeChildren,
  textOf,
  type XmlElement,
} from "../xml.js";

/** What a VM's spec cannot say, under `driverOptions.libvirt`. */
export interface LibvirtVmOptions {
  /** The machine type of a new VM, such as `"q35"`. By default `"pc"`, or `"q35"` with UEFI. */
  machine?: string;
  /**
   * A `<domain>` element to merge into the definition. The children of `<devices>` are added, each in place of any
   * built-in one that it would clash with, such as the USB controller, the video device or serial port 0. Any other
   * element is merged with the one of its name: its attributes and children replace theirs.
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

// Where a noted hatch keeps the devices that gave way to it.
const DISPLACED = "displaced";
const RESERVED = [DISPLACED, "name", "uuid", "title", "description", "metadata", "memory", "currentMemory", "vcpu"];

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

/** The place that a device takes, if a machine has room for only one there. */
function placeOf(device: XmlElement): string | undefined {
  const { name, attributes } = device;
  const target = childOf(device, "target")?.attributes ?? {};
  if (name === "memballoon" || name === "video") return name;
  if (name === "channel") return target.name && `channel ${target.name}`;
  if (name === "serial") return target.port && `serial ${target.port}`;
  if (name === "console") return (target.type ?? "serial") === "serial" ? `serial ${target.port ?? 0}` : undefined;
  if (name !== "controller") return undefined;
  const index = attributes.index ?? (attributes.type === "usb" ? "0" : undefined);
  return index && `controller ${attributes.type} ${index}`;
}

/** Takes out the devices that are in the way of `newcomers`, and gives them. */
function makeRoom(devices: XmlElement | undefined, newcomers: readonly XmlElement[]): XmlElement[] {
  const places = new Set(newcomers.map(placeOf).filter(Boolean));
  const displaced = childrenOf(devices).filter((device) => places.has(placeOf(device)));
  removeChildren(devices, (device) => displaced.includes(device));
  return displaced;
}

/** Takes out what a hatch added, and puts back what gave way to it. `noted` is what {@link addHatch} gave. */
export function removeHatch(definition: XmlElement, noted: string): void {
  const hatch = parseXml(noted);
  for (const section of childrenOf(hatch).filter(({ name }) => name !== DISPLACED)) {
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
  const returning = childrenOf(childOf(hatch, DISPLACED));
  makeRoom(childOf(definition, "devices"), returning);
  ensureChild(definition, "devices").children.push(...returning);
}

/** Merges a hatch into a definition, and gives what to note so that it can be taken out again. */
export function addHatch(definition: XmlElement, xml: string): string {
  const hatch = parseXml(xml);
  const displaced = makeRoom(childOf(definition, "devices"), childrenOf(childOf(hatch, "devices")));
  // Another device may have its address by the time that one returns.
  for (const device of displaced) removeChildren(device, ({ name }) => name === "address");
  const noted = { ...hatch, children: [...hatch.children, element(DISPLACED, {}, ...displaced)] };
  Object.assign(definition.attributes, hatch.attributes);
  for (const section of childrenOf(hatch)) {
    const present = ensureChild(definition, section.name);
    Object.assign(present.attributes, section.attributes);
    const names = childrenOf(section).map(({ name }) => name);
    if (section.name !== "devices") removeChildren(present, ({ name }) => names.includes(name));
    if (textOf(section)?.trim()) present.children = [];
    present.children.push(...section.children);
  }
  return withoutPasswords(displaced.length > 0 ? formatXml(noted) : xml);
}
