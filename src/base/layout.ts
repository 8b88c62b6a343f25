import measure from "fast-string-truncated-width";

const USUAL_WIDTH = 80;

export const widthOf = ({ columns }: { columns?: number | undefined }): number => columns || USUAL_WIDTH;

/** Filled in proportion. It is empty only at 0 and full only at 1. */
export function bar(share: number, width: number): string {
  const exact = Number.isFinite(share) ? Math.min(1, Math.max(0, share)) : 0;
  const filled =
    exact === 0 || exact === 1 ? exact * width : Math.min(width - 1, Math.max(1, Math.round(exact * width)));
  return "█".repeat(filled) + "░".repeat(width - filled);
}

/** The columns that text takes in a terminal: two for a CJK character, and none for a colour code. */
export const displayWidth = (text: string): number => measure(text).width;

/** Cuts plain text to `width` columns. */
export function clip(text: string, width: number): string {
  const { truncated, index } = measure(text, { limit: Math.max(1, width), ellipsis: "…" });
  return truncated ? `${text.slice(0, index)}…` : text;
}

/** Breaks text at spaces, and indents what follows the first line. Nothing is cut, so a word that is too long overruns. */
export function wrapText(text: string, width: number, indent: string): string[] {
  if (width === Number.POSITIVE_INFINITY) return [text];
  const [first = "", ...words] = text.match(/ *[^ ]+/g) ?? [];
  const lines = [first];
  for (const word of words) {
    const longer = lines.at(-1) + word;
    if (displayWidth(longer) <= width) lines[lines.length - 1] = longer;
    else lines.push(indent + word.trimStart());
  }
  return lines;
}

/** Fills lines of at most `width` columns with whole pieces. */
export function wrap(pieces: readonly string[], width: number, gap = "  "): string[][] {
  const lines: string[][] = [];
  let used = 0;
  for (const piece of pieces.map((it) => clip(it, width))) {
    const line = lines.at(-1);
    const fits = line !== undefined && used + gap.length + displayWidth(piece) <= width;
    if (fits) line.push(piece);
    else lines.push([piece]);
    used = fits ? used + gap.length + displayWidth(piece) : displayWidth(piece);
  }
  return lines;
}
