import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "tsup";
import ts from "typescript";
import entries from "../entries.json" with { type: "json" };

const LOOSE = "dist/loose-declarations";

/** One pass without type checking. tsup's own makes a program for each entry point and format. */
function emitLoose(): void {
  const { config } = ts.readConfigFile("tsconfig.json", ts.sys.readFile);
  const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, ".");
  const emit = { noEmit: false, noCheck: true, declaration: true, emitDeclarationOnly: true };
  const program = ts.createProgram(Object.values(entries), { ...options, ...emit, rootDir: ".", outDir: LOOSE });
  const faults = program.emit().diagnostics;
  if (faults.length > 0) throw new Error(ts.formatDiagnostics(faults, ts.createCompilerHost(options)));
}

/** Bundles the declarations, which drops those that no entry point exports, and with them every mention of zod. */
export async function buildDeclarations(): Promise<void> {
  emitLoose();
  const loose = Object.entries(entries).map(([name, file]) => [name, `${LOOSE}/${file.replace(/ts$/, "d.ts")}`]);
  await build({ config: false, silent: true, entry: Object.fromEntries(loose), format: "esm", dts: { only: true } });
  await rm(LOOSE, { recursive: true });

  for (const name of (await readdir("dist")).filter((file) => file.endsWith(".d.ts"))) {
    const text = await readFile(`dist/${name}`, "utf8");
    await writeFile(`dist/${name.replace(/ts$/, "cts")}`, text.replace(/(['"]\.\/[\w.-]+)\.js(['"])/g, "$1.cjs$2"));
  }
}
