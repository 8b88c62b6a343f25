// The daemon puts each element on a line of its own, indented by its depth. Text cannot pass for a tag: its "<" is escaped.
function whole(depth: number, names: string): string {
  const [line, closing] = [`\\n {${2 * depth}}`, `</\\k<name${depth}>>`];
  return `${line}<(?<name${depth}>${names})\\b(?:[^>]*/>|[^>]*>[^<]*${closing}|[^]*?${line}${closing})`;
}

const UNREAD = [
  whole(1, "currentMemory|resource|cpu|clock|on_[a-z]+|pm|seclabel"),
  whole(2, "emulator|controller|serial|console|input|audio|memballoon|video|graphics"),
  "\\n *<(?:address|alias|model|rom) [^>]*/>",
  "\\n *",
];
const FITTINGS = new RegExp(`(?:${UNREAD.join("|")})+`, "g");

/** Cuts from the daemon's XML the larger part, which no layout reads, since a plan parses that of every guest. */
export function withoutFittings(xml: string): string {
  // The title, the description and the metadata, which are people's own, all stand before the memory.
  const start = xml.lastIndexOf("\n  <memory ");
  return start < 0 ? xml : xml.slice(0, start) + xml.slice(start).replace(FITTINGS, "");
}
