import { DroverError } from "../../base/errors.js";

/** An element. Text and order are kept, so that a document survives being read and written. */
export interface XmlElement {
  name: string;
  attributes: Record<string, string>;
  children: (XmlElement | string)[];
}

type Content = XmlElement | string | false | undefined;

/** Builds an element, leaving out attributes and children that are absent. */
export function element(
  name: string,
  attributes: Record<string, string | number | undefined> = {},
  ...children: Content[]
): XmlElement {
  const present = Object.entries(attributes).flatMap(([key, value]) =>
    value === undefined ? [] : [[key, `${value}`]],
  );
  return {
    name,
    attributes: Object.fromEntries(present),
    children: children.filter((node) => node !== false && node !== undefined),
  };
}

/** The child elements, or those with one name. */
export function childrenOf(parent: XmlElement | undefined, name?: string): XmlElement[] {
  const isWanted = (node: XmlElement | string): node is XmlElement =>
    typeof node !== "string" && (name === undefined || node.name === name);
  return parent?.children.filter(isWanted) ?? [];
}

export function childOf(parent: XmlElement | undefined, name: string): XmlElement | undefined {
  for (const node of parent?.children ?? []) if (typeof node !== "string" && node.name === name) return node;
  return undefined;
}

/** Every element of this name below `parent`, at any depth. */
export function descendantsOf(parent: XmlElement | undefined, name: string, found: XmlElement[] = []): XmlElement[] {
  for (const node of parent?.children ?? []) {
    if (typeof node === "string") continue;
    if (node.name === name) found.push(node);
    descendantsOf(node, name, found);
  }
  return found;
}

export const attributeOf = (parent: XmlElement | undefined, child: string, name: string): string | undefined =>
  childOf(parent, child)?.attributes[name];

export const textOf = (node: XmlElement | undefined): string | undefined =>
  node?.children.filter((child) => typeof child === "string").join("");

export function removeChildren(parent: XmlElement | undefined, shouldGo: (child: XmlElement) => boolean): void {
  if (parent) parent.children = parent.children.filter((node) => typeof node === "string" || !shouldGo(node));
}

/** Puts `child` in place of all children called `name`. */
export function setChild(parent: XmlElement, name: string, child: XmlElement | undefined): void {
  removeChildren(parent, (node) => node.name === name);
  if (child) parent.children.push(child);
}

/** The child of that name, made if there is none. */
export function ensureChild(parent: XmlElement, name: string): XmlElement {
  const child = childOf(parent, name) ?? element(name);
  if (!parent.children.includes(child)) parent.children.push(child);
  return child;
}

const escapeWith = (special: RegExp) => (text: string) => text.replace(special, (found) => `&#${found.charCodeAt(0)};`);
const escapeText = escapeWith(/[<>&\r]/g);
const escapeAttribute = escapeWith(/[<>&"\t\n\r]/g);

export function formatXml(node: XmlElement | string): string {
  if (typeof node === "string") return escapeText(node);
  const attributes = Object.entries(node.attributes).map(([key, value]) => ` ${key}="${escapeAttribute(value)}"`);
  const content = node.children.map(formatXml).join("");
  return `<${node.name}${attributes.join("")}${content ? `>${content}</${node.name}>` : "/>"}`;
}

const ENTITIES = new Map(Object.entries({ lt: "<", gt: ">", amp: "&", quot: '"', apos: "'" }));
const OPENING = /<[^\s<>/="'!?&]+/y;
const ATTRIBUTE = /\s+[^\s<>/="'&]+\s*=\s*(?:'[^'<]*'|"[^"<]*")/y;
const TAG_END = /\s*\/?>/y;
const OTHER = /<!--[\s\S]*?-->|<\?[\s\S]*?\?>|<!\[CDATA\[([\s\S]*?)\]\]>/y;
const DEEPEST = 256;

const malformed = (what: string): DroverError => new DroverError("protocol", `The XML is not well formed: ${what}.`);

export function decode(text: string): string {
  if (!text.includes("&")) return text;
  return text.replace(/&(?:#x([\da-fA-F]{1,6});|#(\d{1,7});|(\w+);)?/g, (_, hex, decimal, name) => {
    const code = hex ? Number.parseInt(hex, 16) : Number(decimal);
    const character = code <= 0x10ffff ? String.fromCodePoint(code) : ENTITIES.get(name);
    if (character === undefined) throw malformed('write "&" as "&amp;"');
    return character;
  });
}

function isAt(pattern: RegExp, text: string, at: number): boolean {
  pattern.lastIndex = at;
  return pattern.test(text);
}

/**
 * Reads a document without a DTD. A plan reads one for every guest on every host, and general parsers take several
 * times as long as the daemons do to send them.
 */
export function parseXml(text: string): XmlElement {
  const document = element("");
  const parents: XmlElement[] = [];
  let parent = document;
  let at = 0;
  for (let tag = text.indexOf("<"); tag >= 0; tag = text.indexOf("<", at)) {
    if (tag > at) parent.children.push(decode(text.slice(at, tag)));
    if (text[tag + 1] === "/") {
      at = text.indexOf(">", tag) + 1;
      const outer = parents.pop();
      if (!outer || at === 0 || text.slice(tag + 2, at - 1).trimEnd() !== parent.name) {
        throw malformed(`the closing tag at character ${tag} does not match`);
      }
      parent = outer;
      continue;
    }
    if (!isAt(OPENING, text, tag)) {
      OTHER.lastIndex = tag;
      const other = OTHER.exec(text);
      if (!other) throw malformed(`the "<" at character ${tag} starts no tag`);
      if (other[1]) parent.children.push(other[1]);
      at = OTHER.lastIndex;
      continue;
    }
    at = OPENING.lastIndex;
    const node: XmlElement = { name: text.slice(tag + 1, at), attributes: {}, children: [] };
    for (; isAt(ATTRIBUTE, text, at); at = ATTRIBUTE.lastIndex) {
      const equals = text.indexOf("=", at);
      const closing = ATTRIBUTE.lastIndex - 1;
      const opening = text.indexOf(text.charAt(closing), equals);
      node.attributes[text.slice(at + 1, equals).trim()] = decode(text.slice(opening + 1, closing));
    }
    if (!isAt(TAG_END, text, at)) throw malformed(`the tag at character ${tag} is broken`);
    at = TAG_END.lastIndex;
    parent.children.push(node);
    if (text[at - 2] === "/") continue;
    if (parents.push(parent) > DEEPEST) throw malformed("it is nested too deeply");
    parent = node;
  }
  if (parent !== document) throw malformed(`<${parent.name}> is not closed`);
  const [root, second] = childrenOf(document);
  if (!root || second || `${textOf(document)}${text.slice(at)}`.trim()) throw malformed("it needs exactly one root");
  return root;
}
