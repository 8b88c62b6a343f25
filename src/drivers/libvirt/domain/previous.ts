import { deflateRawSync, inflateRawSync } from "node:zlib";
import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { childOf, childrenOf, ensureChild, formatXml, parseXml, removeChildren, type XmlElement } from "../xml.js";
import { devicesOf } from "./layout.js";
import type { Notes } from "./record.js";

/** A VM as it was before a change that restarted it. */
export interface Previous {
  definition: XmlElement;
  built: Pick<Mark, "image" | "nics" | "disks" | "digests"> | undefined;
  hatch: string | undefined;
  /** The notes that describe its seed and its devices. */
  notes?: Pick<Notes, (typeof BUILT_NOTES)[number]>;
}

// These need no restart, or change behind Drover's back, so a revert keeps them as they are by then.
const CURRENT = ["name", "title", "description", "metadata"];
const BUILT_NOTES = ["hostname", "keys", "inheritsNetwork", "defaults"] as const;
const LARGEST_BYTES = 8 * 1024 * 1024;

const hasPassword = ({ attributes }: XmlElement): boolean => attributes.passwd !== undefined;

/** Small enough for metadata, and without the console password, since read-only users can see metadata. */
export function packPrevious(definition: XmlElement, mark: Mark | undefined, all: Notes = {}): string {
  const copy = structuredClone(definition);
  removeChildren(copy, ({ name }) => CURRENT.includes(name));
  removeChildren(childOf(copy, "devices"), hasPassword);
  const built = mark && { image: mark.image, nics: mark.nics, disks: mark.disks, digests: mark.digests };
  const notes = Object.fromEntries(BUILT_NOTES.map((name) => [name, all[name]]));
  return deflateRawSync(JSON.stringify({ xml: formatXml(copy), built, hatch: all.hatch, notes })).toString("base64");
}

export function unpackPrevious(packed: string): Previous {
  try {
    const json = inflateRawSync(Buffer.from(packed, "base64"), { maxOutputLength: LARGEST_BYTES }).toString();
    const { xml, built, hatch, notes } = JSON.parse(json) as Omit<Previous, "definition"> & { xml: string };
    const restored = notes && Object.fromEntries(BUILT_NOTES.map((name) => [name, notes[name]]));
    return { definition: parseXml(xml), built, hatch, notes: restored };
  } catch (cause) {
    const message = 'The VM\'s earlier definition is damaged. Remove "previous" from the notes in its metadata.';
    throw new DroverError("damaged-data", message, { cause });
  }
}

/** The earlier definition, completed from the current one. */
export function restoreDefinition({ definition }: Previous, current: XmlElement): XmlElement {
  const restored = structuredClone(definition);
  restored.children.push(...childrenOf(current).filter(({ name }) => CURRENT.includes(name)));
  const consoles = devicesOf(current).filter(hasPassword);
  const devices = ensureChild(restored, "devices");
  removeChildren(devices, ({ name, attributes }) =>
    consoles.some((it) => it.name === name && it.attributes.type === attributes.type),
  );
  devices.children.push(...consoles);
  return restored;
}
