import * as z from "zod/mini";
import { DroverError } from "../../../base/errors.js";
import { compiledOnceBusy } from "../../../base/schema.js";
import type { Mark, UnreadableMark } from "../../../model/mark.js";
import { decodeMark, encodeMark } from "../../../model/mark-format.js";
import { childOf, childrenOf, element, ensureChild, removeChildren, textOf, type XmlElement } from "../xml.js";

export const NAMESPACE = "urn:drover:vm";
export const PREFIX = "drover";

/** What the driver remembers about a domain. It sits beside the mark, so that one write changes both. */
export interface Notes {
  tags?: string[];
  /** The VM is called `name` for as long as its domain is still called `domain`. */
  alias?: { name: string; domain: string };
  /** The host name of its first boot. */
  hostname?: string;
  /** Digests of the SSH keys in its seed. */
  keys?: string[];
  /** Its seed has the network settings of the one that it was adopted with. */
  inheritsNetwork?: boolean;
  /** The edition of Drover's default devices that it has been given. */
  defaults?: number;
  /** The XML that the escape hatch last added, and the devices that gave way to it. */
  hatch?: string;
  unfinished?: "create" | "change" | "clean-up" | "delete";
  /** The domain is defined, but its volumes are still being made. Those named here may be incomplete. */
  building?: string[];
  /** The VM was deleted, and this domain only holds its kept disks. */
  retired?: boolean;
  /** What a revert returns to, packed. */
  previous?: string;
  /** A restore is under way. It holds the definition from before it, packed, and the snapshot's own metadata. */
  restoring?: { today: string; metadata: string };
  /** Data volumes that go at the next clean-up. */
  dropped?: string[];
  /** The paths of files that have left the definition and are yet to be deleted, such as the overlays of snapshots. */
  leaving?: string[];
  /** Volumes that a deleted VM had to leave behind. The VM that is built around its kept disks never touches them. */
  spared?: string[];
  /** Autostart does not survive a migration, so it is noted for the other end. */
  autostart?: boolean;
}

/** All that Drover keeps in a domain's metadata. */
export interface DomainRecord {
  mark?: Mark | undefined;
  unreadableMark?: UnreadableMark;
  notes: Notes;
}

const text = z.optional(z.string());
const texts = z.optional(z.array(z.string()));
const flag = z.optional(z.boolean());
const notesSchema: z.ZodMiniType<Notes> = z.looseObject({
  tags: texts,
  alias: z.optional(z.object({ name: z.string(), domain: z.string() })),
  hostname: text,
  keys: texts,
  inheritsNetwork: flag,
  defaults: z.optional(z.number()),
  hatch: text,
  unfinished: z.optional(z.enum(["create", "change", "clean-up", "delete"])),
  building: texts,
  retired: flag,
  previous: text,
  restoring: z.optional(z.object({ today: z.string(), metadata: z.string() })),
  dropped: texts,
  leaving: texts,
  spared: texts,
  autostart: flag,
});

function prefixOf({ name }: XmlElement): string {
  return name.slice(0, name.indexOf(":") + 1);
}

function isOurs(node: XmlElement): boolean {
  const prefix = prefixOf(node).slice(0, -1);
  return node.attributes[prefix ? `xmlns:${prefix}` : "xmlns"] === NAMESPACE;
}

function decodeNotes(encoded: string): Notes | undefined {
  try {
    return z.parse(compiledOnceBusy(notesSchema), JSON.parse(encoded));
  } catch {
    return undefined;
  }
}

export function readRecord(definition: XmlElement): DomainRecord {
  const holder = childrenOf(childOf(definition, "metadata")).find(isOurs);
  if (!holder) return { notes: {} };
  const part = (name: string): string | undefined =>
    textOf(childOf(holder, `${prefixOf(holder)}${name}`) ?? childOf(holder, name));
  const [encodedMark, encodedNotes] = [part("mark"), part("notes")];
  const notes = decodeNotes(encodedNotes ?? "{}");
  if (encodedMark === undefined && encodedNotes !== undefined) return { notes: notes ?? {} };
  const decoded = decodeMark(encodedMark ?? textOf(holder) ?? "");
  if (notes || "unreadableMark" in decoded) return { ...decoded, notes: notes ?? {} };
  const message = `The notes beside its mark are damaged. Repair its ${NAMESPACE} metadata, or remove it and adopt the VM.`;
  const { fleet, key } = decoded.mark;
  return { unreadableMark: { error: new DroverError("damaged-data", message), fleet, key }, notes: {} };
}

const encodeNotes = (notes: Notes): string =>
  JSON.stringify(notes).replace(
    /[^ -~]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** The record as an element. The metadata call adds the namespace itself, so it takes no `prefix`. */
export function recordElement({ mark, notes }: DomainRecord, prefix?: string): XmlElement {
  const named = (name: string): string => (prefix ? `${prefix}:${name}` : name);
  return element(
    named("vm"),
    prefix ? { [`xmlns:${prefix}`]: NAMESPACE } : {},
    mark && element(named("mark"), {}, encodeMark(mark)),
    element(named("notes"), {}, encodeNotes(notes)),
  );
}

/** Puts the record in a definition, beside other programs' metadata. */
export function setRecord(definition: XmlElement, record: DomainRecord): void {
  const metadata = ensureChild(definition, "metadata");
  removeChildren(metadata, isOurs);
  metadata.children.push(recordElement(record, PREFIX));
}
