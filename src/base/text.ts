/** Shows control and direction-changing characters as escapes, so that outside text cannot drive a terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    character === "\n" ? "\\n" : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** Outside text made safe for a terminal: control characters show as escapes, except line ends and tabs. */
export const printableLines = (text: string): string =>
  text.replace(/[^\r\n\t]+|\r(?!\n)/g, printable).replaceAll("\r", "");

export const plural = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

const NAMES_SHOWN = 10;

/** Names as a sentence lists them, and a count in place of the end of a long list. */
export function listed(names: readonly string[]): string {
  const shown =
    names.length > NAMES_SHOWN ? [...names.slice(0, NAMES_SHOWN), `${names.length - NAMES_SHOWN} more`] : names;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : shown.join("");
}

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min((next[j] ?? 0) + 1, (row[j + 1] ?? 0) + 1, (row[j] ?? 0) + (a[i] === b[j] ? 0 : 1)));
    }
    row = next;
  }
  return row[b.length] ?? 0;
}

const CHOICES_SHOWN = 12;

/** A sentence that offers the choice closest to a mistyped `word`, or else lists the choices. */
export function suggest(word: string, choices: readonly string[]): string {
  const typed = word.slice(0, 64).toLowerCase();
  let best: string | undefined;
  let least = Math.max(2, Math.floor(typed.length / 3)) + 1;
  for (const choice of choices) {
    const distance = editDistance(typed, choice.toLowerCase());
    if (distance < least) [best, least] = [choice, distance];
  }
  if (best !== undefined) return `Did you mean ${JSON.stringify(best)}?`;
  if (choices.length === 0) return "There are none to choose from.";
  return `Choose from: ${choices.slice(0, CHOICES_SHOWN).join(", ")}${choices.length > CHOICES_SHOWN ? ", …" : "."}`;
}
