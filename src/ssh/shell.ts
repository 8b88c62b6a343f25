/** One word for a POSIX shell, whatever it holds. */
export const quoteWord = (word: string): string =>
  /^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;

/** A command line that a POSIX shell splits back into exactly `argv`. */
export const quoteCommand = (argv: readonly string[]): string => argv.map(quoteWord).join(" ");
