// Type-checks each TypeScript block of the manual as a module of its own, with the examples, and follows its links.
import { existsSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import ts from "typescript";
import { programOf } from "./project.js";

const pages = ["README.md", ...ts.sys.readDirectory(".", [".md"], ["**/node_modules"], ["docs", "examples"])];
const blocks = new Map<string, string>();
const faults: string[] = [];

const anchorsOf = (page: string): string[] =>
  [...readFileSync(page, "utf8").matchAll(/^#+ (.*)$/gm)].map(([, title = ""]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

for (const page of pages) {
  const text = readFileSync(page, "utf8");
  for (const { 1: code, index } of text.matchAll(/^ *```(?:ts|typescript)\n(.*?)^ *```$/gms)) {
    const line = text.slice(0, index).split("\n").length;
    // The padding makes the compiler's line numbers those of the page.
    blocks.set(resolve(`${page}.${line}.ts`), `${"\n".repeat(line)}${code}\nexport {};\n`);
  }
  for (const [, path = "", anchor] of text
    .replace(/```.*?```|`[^`]*`/gs, "")
    .matchAll(/\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)/g)) {
    const target = path ? resolve(dirname(page), path) : page;
    if (!existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)))
      faults.push(`${page}: the link to ${path}#${anchor ?? ""} is broken`);
  }
}

const examples = ts.sys
  .readDirectory("examples", [".ts"], ["**/node_modules", "**/*.test.ts"])
  .map((file) => resolve(file));
const roots = [...blocks.keys(), ...examples];
const program = programOf(roots, blocks, { noUnusedLocals: false, allowImportingTsExtensions: true });
const diagnostics = roots.flatMap((file) => {
  const source = program.getSourceFile(file);
  return [...program.getSyntacticDiagnostics(source), ...program.getSemanticDiagnostics(source)];
});
const host = { getCanonicalFileName: String, getCurrentDirectory: ts.sys.getCurrentDirectory, getNewLine: () => "\n" };
if (diagnostics.length > 0) faults.push(ts.formatDiagnostics(diagnostics, host));

console.log(
  faults.length > 0 ? faults.join("\n") : `${blocks.size} code blocks and ${examples.length} example files type-check.`,
);
process.exitCode = faults.length > 0 ? 1 : 0;
