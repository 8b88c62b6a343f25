import { resolve } from "node:path";
import ts from "typescript";

export const compilerOptions = ts.parseJsonConfigFileContent(
  ts.readConfigFile("tsconfig.json", ts.sys.readFile).config,
  ts.sys,
  resolve("."),
).options;

/** A program with the project's options, over files that exist only in memory beside those on disk. */
export function programOf(
  roots: string[],
  inMemory: ReadonlyMap<string, string>,
  options: ts.CompilerOptions = {},
  isHidden = (_file: string) => false,
): ts.Program {
  const host = ts.createCompilerHost(compilerOptions, true);
  host.fileExists = (file) => inMemory.has(resolve(file)) || (!isHidden(resolve(file)) && ts.sys.fileExists(file));
  host.readFile = (file) => inMemory.get(resolve(file)) ?? ts.sys.readFile(file);
  return ts.createProgram(roots, { ...compilerOptions, ...options }, host);
}
