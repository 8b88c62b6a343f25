// Compares the public surface with api/, so that no change to it goes unnoticed. `--write` records it anew.
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import ts from "typescript";
import entries from "../entries.json" with { type: "json" };
import { programOf } from "./project.js";

const source = resolve("src");
const declared = new Map<string, string>();
const emitting = { noEmit: false, declaration: true, emitDeclarationOnly: true, noCheck: true };
programOf(Object.values(entries), new Map(), emitting).emit(undefined, (file, text) =>
  declared.set(resolve(file), text),
);

const declarationOf = (entry: string): string => resolve(entry).replace(/\.ts$/, ".d.ts");
const program = programOf(Object.values(entries).map(declarationOf), declared, {}, (file) => file.startsWith(source));
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });
const faults: string[] = [];

const original = (symbol: ts.Symbol): ts.Symbol =>
  symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;

const statementsOf = (symbol: ts.Symbol): ts.Node[] =>
  (symbol.declarations ?? [])
    .map((node) => (ts.isVariableDeclaration(node) ? node.parent.parent : node))
    .filter((node) => node.parent && ts.isSourceFile(node.parent) && declared.has(resolve(node.parent.fileName)));

function mentionedIn(node: ts.Node, found: Set<ts.Symbol>): void {
  const symbol = ts.isIdentifier(node) ? checker.getSymbolAtLocation(node) : undefined;
  if (symbol && statementsOf(original(symbol)).length > 0) found.add(original(symbol));
  if (symbol && original(symbol).declarations?.some((it) => it.getSourceFile().fileName.includes("/zod/"))) {
    faults.push(`${node.getSourceFile().fileName} shows zod, which is bundled, in a public type`);
  }
  ts.forEachChild(node, (child) => mentionedIn(child, found));
}

const print = (node: ts.Node): string =>
  printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile()).replace(/^(export )?(declare )?/, "");

function exportsOf(entry: string): ts.Symbol[] {
  const module = checker.getSymbolAtLocation(program.getSourceFile(declarationOf(entry)) as ts.SourceFile) as ts.Symbol;
  return checker.getExportsOfModule(module).sort((a, b) => (a.name < b.name ? -1 : 1));
}

const exported = new Set(Object.values(entries).flatMap(exportsOf).map(original));
const printedIn = new Map<ts.Symbol, string>();

function report(name: string, entry: string): string {
  const specifier = name === "index" ? "drover" : `drover/${name}`;
  const reached = new Set<ts.Symbol>();
  const parts = exportsOf(entry).map((symbol) => {
    const real = original(symbol);
    if (printedIn.has(real)) return `export { ${symbol.name} } from "${printedIn.get(real)}";`;
    printedIn.set(real, specifier);
    if (real.getDocumentationComment(checker).length === 0)
      faults.push(`${specifier}: ${symbol.name} has no doc comment`);
    for (const node of statementsOf(real)) mentionedIn(node, reached);
    return statementsOf(real)
      .map((node) => `export ${print(node)}`)
      .join("\n");
  });
  const hatches = program
    .getSourceFiles()
    .filter(
      ({ fileName }) =>
        fileName.startsWith(name === "index" ? resolve("src/model") : `${resolve(entry, "..")}/`) && name !== "driver",
    )
    .flatMap(({ statements }) => statements.filter((it) => ts.isModuleDeclaration(it) && it.name.text === "global"));
  for (const node of hatches) mentionedIn(node, reached);
  parts.push(...hatches.map((node) => `declare ${print(node)}`));
  // A type that is not exported is still part of the surface if an export mentions it.
  for (const symbol of reached) {
    if (exported.has(symbol) || hatches.some((node) => statementsOf(symbol).includes(node))) continue;
    for (const node of statementsOf(symbol)) mentionedIn(node, reached);
    parts.push(statementsOf(symbol).map(print).join("\n"));
  }
  return `// The public surface of "${specifier}". Written by \`npm run api\`.\n\n${parts.join("\n\n")}\n`;
}

mkdirSync("api", { recursive: true });
for (const [name, entry] of Object.entries(entries)) {
  const [file, text] = [`api/${name}.txt`, report(name, entry)];
  if (process.argv.includes("--write")) writeFileSync(file, text);
  else if (!existsSync(file) || readFileSync(file, "utf8") !== text)
    faults.push(`${file} is out of date. If the change is meant, run \`npm run api\`.`);
}
console.log(faults.length > 0 ? [...new Set(faults)].join("\n") : "The public surface is as recorded.");
process.exitCode = faults.length > 0 ? 1 : 0;
