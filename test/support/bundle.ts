import { basename, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "tsup";

/** Compiles a program that tests start many times, since it then starts in a fraction of the time. Gives its path. */
export async function bundle(program: URL): Promise<string> {
  const name = basename(program.pathname, ".ts");
  const outDir = resolve("node_modules/.cache/drover-test-programs", name);
  const output = { format: "esm", target: "node20", outExtension: () => ({ js: ".mjs" }) } as const;
  await build({
    entry: { [name]: fileURLToPath(program) },
    outDir,
    config: false,
    silent: true,
    clean: true,
    // It is CommonJS, and cannot require Node's own modules from inside an ES module.
    external: ["commander"],
    ...output,
  });
  return resolve(outDir, `${name}.mjs`);
}
