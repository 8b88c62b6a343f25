import { defineConfig, type Options } from "tsup";
import { oneCoreChunk } from "./scripts/build/one-core-chunk.js";
import entries from "./scripts/entries.json" with { type: "json" };

// The code alone: `npm run build` adds the declarations. Dependencies and peers stay outside the bundle, and what src
// imports of the dev dependencies goes into it.
const library: Options = {
  entry: entries,
  format: ["esm", "cjs"],
  target: "node20",
  // Node scans a CommonJS package before an ES module may import it, which for these would double its start-up time.
  noExternal: ["eventemitter3", "ipaddr.js"],
  // Without splitting, each CommonJS entry would have its own copy of every class.
  splitting: true,
  // Rollup then writes the CommonJS, and leaves class names and import() as they are.
  treeshake: true,
  esbuildPlugins: [oneCoreChunk()],
  // It shows which packages need a licence notice.
  metafile: true,
  removeNodeProtocol: false,
};

// The command imports the library by its name, as any program does, so the two bundles share no code.
const command: Options = {
  entry: ["src/cli/main.ts"],
  outDir: "dist/cli",
  format: "esm",
  target: "node20",
  external: ["drover"],
  // Commander is CommonJS, and requires Node's own modules.
  banner: { js: 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);' },
  metafile: true,
  removeNodeProtocol: false,
};

export default defineConfig([library, command]);
