const USUAL_WIDTH = 80;

export const widthOf = ({ columns }: { columns?: number | undefined }): number => columns || USUAL_WIDTH;

/** Filled in proportion. It is empty only at 0 and full only at 1. */
export function bar(share: number, width: number): string {
  const exact = Number.isFinite(share) ? Math.min(1, Math.max(0, share)) : 0;
  const filled =
    exact === 0 || exact === 1 ? exact * width : Math.min(width - 1, Math.max(1, Math.round(exact * width)));
  return "█".repeat(filled) + "░".repeat(width - filled);
}

/** Cuts plain text to `width` characters. */
export function clip(text: string, width: number): string {
  const characters = [...text];
  return characters.length <= width ? text : `${characters.slice(0, Math.max(0, width - 1)).join("")}…`;
}

/** Fills lines of at most `width` characters with whole pieces. */
export function wrap(pieces: readonly string[], width: number, gap = "  "): string[][] {
  const lines: string[][] = [];
  let used = 0;
  for (const piece of pieces.map((it) => clip(it, width))) {
    const line = lines.at(-1);
    const fits = line !== undefined && used + gap.length + piece.length <= width;
    if (fits) line.push(piece);
    else lines.push([piece]);
    used = fits ? used + gap.length + piece.length : piece.length;
  }
  return lines;
}
