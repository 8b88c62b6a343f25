// Type-checks the examples and each TypeScript block of the manual and of the doc comments, and follows the manual's links.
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

/** Makes each block a module of its own, and says how many there are. */
function collectBlocks(file: string, text: string): number {
  const found = [...text.matchAll(/^ *```(?:ts|typescript)\n(.*?)^ *```$/gms)];
  for (const { 1: code, index } of found) {
    const line = text.slice(0, index).split("\n").length;
    // The padding makes the compiler's line numbers those of the file.
    blocks.set(resolve(`${file}.${line}.ts`), `${"\n".repeat(line)}${code}\nexport {};\n`);
  }
  return found.length;
}

for (const file of ts.sys.readDirectory("src", [".ts"])) {
  const text = readFileSync(file, "utf8").replace(/^ *\* ?/gm, "");
  if (collectBlocks(file, text) < text.split("@example").length - 1)
    faults.push(`${file}: an @example has no \`\`\`ts block, so it cannot be checked`);
}

for (const page of pages) {
  const text = readFileSync(page, "utf8");
  collectBlocks(page, text);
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
