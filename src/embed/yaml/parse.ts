import { Composer, CST, type Document, Lexer, LineCounter, Parser, type YAMLError } from "yaml";
import { isPlainObject } from "../../base/json.js";
import { type FilePosition, FleetFileError, refuse } from "./faults.js";
import { createReader, MOST_VALUES, positionOf } from "./values.js";

/** One YAML document, or one entry of a document that is a list. */
export interface SourceDocument extends FilePosition {
  value: Record<string, unknown>;
  /** How many values it holds, with aliases expanded. */
  size: number;
  /** For a base file of something inside a document: the fields and names that lead there. */
  mount?: readonly (string | { name: unknown })[];
}

const DEEPEST_NESTING = 64;
const MOST_TOKENS = 5_000_000;
const STRING_OR_COMMENT = /"(?:[^"\\\n]|\\.)*"?|\/\/.*|\/\*[\s\S]*?(?:\*\/|$)/g;

const ADVICE: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "Indent with spaces.",
  BLOCK_AS_IMPLICIT_KEY: 'Check the indentation, and quote any text that holds ": ".',
  TAG_RESOLVE_FAILED: "Tags are not supported. To share settings, name a file in `base`.",
};

// What copying from a web page or a chat leaves in unquoted text. YAML would take it in silence, or blame another line.
const PASTED: [RegExp, string][] = [
  [/^```/, "This is a Markdown code fence. Remove it."],
  [/(^-?|:|\n *)\u00a0/, "This has a no-break space where YAML needs a plain one. Type the space again."],
  [/^[“”„‘].*[”“’]$/, "These are typographic quotes, which YAML takes as part of the text. Use straight ones."],
];

/** Blanks the comments that editors allow in JSON, and keeps every offset. */
const withoutComments = (text: string): string =>
  text.replace(STRING_OR_COMMENT, (match) => (match.startsWith('"') ? match : match.replace(/[^\n]/g, " ")));

/** The parser keeps some hundred bytes for each token, so a file past the limits must be refused before it is parsed. */
function assertNotTooMany(text: string, file: string): void {
  let [tokens, values, entries, line] = [0, 0, 0, 1];
  for (const lexeme of text.length > MOST_VALUES ? new Lexer().lex(text) : []) {
    const type = CST.tokenType(lexeme);
    if (type === "newline") line++;
    else if (type === "seq-item-ind" || type === "comma" || type === "explicit-key-ind" || type === "map-value-ind")
      entries++;
    else if (type === "alias" || type?.endsWith("scalar") || type?.endsWith("-start")) values++;
    if (values > MOST_VALUES || entries > MOST_VALUES) {
      refuse({ file, line }, `The file passes the limit of ${MOST_VALUES} values here. Split it, or use groups.`);
    }
    if (++tokens > MOST_TOKENS)
      refuse({ file, line }, `The file passes the limit of ${MOST_TOKENS} tokens here. Split it.`);
  }
}

// The parser is fed by hand so that runaway nesting stops it at once.
function* tokensOf(text: string, lines: LineCounter, at: (offset: number) => FilePosition): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  let previous = "";
  for (const lexeme of new Lexer().lex(text)) {
    const isUnquoted = previous === CST.SCALAR && parser.stack.at(-1)?.type !== "block-scalar";
    for (const [pattern, message] of isUnquoted ? PASTED : []) {
      if (pattern.test(lexeme)) refuse(at(parser.offset), message);
    }
    previous = lexeme;
    yield* parser.next(lexeme);
    if (parser.stack.length > DEEPEST_NESTING) {
      refuse(at(parser.offset), `This is nested deeper than the limit of ${DEEPEST_NESTING} levels.`);
    }
  }
  yield* parser.end();
}

// Later errors mostly follow from the first. The parser's own text may go on to quote the file, which may hold secrets.
function assertWellFormed(document: Document.Parsed, at: (offset: number) => FilePosition): void {
  const fault = document.errors[0] ?? document.warnings.find(({ code }) => code === "TAG_RESOLVE_FAILED");
  if (!fault) return;
  const cause = fault.message.replace(/: .*/s, "");
  refuse(at(fault.pos[0]), [`${cause}.`, ADVICE[fault.code]].filter(Boolean).join(" "));
}

/** The documents of a YAML or JSON file, less the empty ones. */
export function parseDocuments(
  source: string,
  file: string,
  notFields = 'Expected fields, such as "name: web".',
): SourceDocument[] {
  const text = /\.jsonc?$/i.test(file) ? withoutComments(source) : source;
  assertNotTooMany(text, file);
  const lines = new LineCounter();
  const at = (offset: number): FilePosition => ({ file, line: lines.linePos(offset).line });
  const composer = new Composer({ schema: "core", resolveKnownTags: false, merge: false, uniqueKeys: false });
  const read = createReader(at);
  const documents: SourceDocument[] = [];

  for (const document of composer.compose(tokensOf(text, lines, at))) {
    assertWellFormed(document, at);
    const { value, size } = read(document.contents);
    if (value === null) continue;
    const start = at(document.contents?.range[0] ?? 0);
    const entries: unknown[] = Array.isArray(value) ? value : [value];
    for (const [index, entry] of entries.entries()) {
      const position = (Array.isArray(value) && positionOf(value, index)) || start;
      if (!isPlainObject(entry)) {
        throw new FleetFileError([{ ...position, path: "", message: notFields }]);
      }
      documents.push({ ...position, value: entry, size: size / entries.length });
    }
  }
  return documents;
}
