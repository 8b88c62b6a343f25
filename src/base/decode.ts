// The rule of YAML 1.2, section 5.2. Libraries go by the byte-order mark alone, and UTF-16 without one has to load.
function encodingOf(bytes: Buffer): string {
  const start = bytes.toString("hex", 0, 2);
  return /^(fffe|..00)/.test(start) ? "utf-16le" : /^(feff|00)/.test(start) ? "utf-16be" : "utf-8";
}

/**
 * A user's file as text, with `\n` for every line end and no byte-order mark, not even one that `cat` left in the middle.
 * Bytes that are not text go to `refuse`, with their line. Without it, they become U+FFFD.
 */
export function decodeText(bytes: Buffer, refuse?: (fault: string, line: number) => never): string {
  let text: string;
  try {
    text = new TextDecoder(encodingOf(bytes), { fatal: refuse !== undefined }).decode(bytes);
  } catch {
    const line = decodeText(bytes).split("\uFFFD")[0]?.split("\n").length ?? 1;
    return refuse?.("is not UTF-8 or UTF-16. Save the file as UTF-8.", line) ?? "";
  }
  if (text.slice(0, 2).includes("\0")) refuse?.("is UTF-32 or not text. Save the file as UTF-8.", 1);
  return text.replace(/\r\r?\n|\r/g, "\n").replace(/^\uFEFF/gm, "");
}
