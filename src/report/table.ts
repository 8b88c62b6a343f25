import { displayWidth, wrapText } from "../base/layout.js";
import { printable } from "../base/text.js";
import { type FormatOptions, styleOf } from "../plan/format.js";

/** How to print a list. */
export interface TableOptions extends FormatOptions {
  /** By default the terminal's width, and no limit if standard output is not a terminal. */
  width?: number;
}

type Cell = string | number | null | undefined;

const GAP = "  ";

/**
 * Rows as text for people, under the names of their fields. A column that is empty throughout is left out. Where the
 * table is too wide, each row becomes a paragraph, so nothing is cut.
 *
 * @example
 * ```ts
 * import { type Cluster, formatTable } from "drover";
 * declare const cluster: Cluster;
 *
 * console.log(formatTable((await cluster.guests()).map(({ name, host, fleet }) => ({ name, host, fleet }))));
 * ```
 */
export function formatTable(rows: readonly Readonly<Record<string, Cell>>[], options: TableOptions = {}): string {
  const { paint, width } = styleOf(options);
  const fields = Object.keys(rows[0] ?? {}).filter((field) => rows.some((row) => row[field] != null));
  const cells = rows.map((row) => fields.map((field) => printable(String(row[field] ?? "-"))));
  const head = fields.map((field) => printable(field.toUpperCase()));
  const widths = head.map((title, column) =>
    cells.reduce((most, row) => Math.max(most, displayWidth(row[column] ?? "")), displayWidth(title)),
  );
  if (widths.reduce((sum, it) => sum + it + GAP.length, -GAP.length) > width) {
    const paragraph = ([first = "", ...rest]: string[]): string[] => {
      const facts = rest.flatMap((cell, index) => (cell === "-" ? [] : `${fields[index + 1]} ${cell}`));
      return [paint("bold", first), ...wrapText(GAP + facts.join(" · "), width, GAP)];
    };
    return cells.flatMap(paragraph).join("\n");
  }
  const line = (row: string[]): string =>
    row
      .map((cell, column) => cell + " ".repeat((widths[column] ?? 0) - displayWidth(cell)))
      .join(GAP)
      .trimEnd();
  return rows.length === 0 ? "" : [paint("dim", line(head)), ...cells.map(line)].join("\n");
}
