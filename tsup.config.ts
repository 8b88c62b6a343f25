import { defineConfig, type Options } from "tsup";
import entries from "./scripts/entries.json" with { type: "json" };

// Dependencies and peers stay outside the bundle. What src imports of the dev dependencies goes into it.
const code: Options = {
  entry: entries,
  format: ["esm", "cjs"],
  target: "node20",
  // Without splitting, each CommonJS entry would have its own copy of every class.
  splitting: true,
  // Rollup then writes the CommonJS, and leaves class names and import() as they are.
  treeshake: true,
  // scripts/build/notices.ts reads it to see what was bundled.
  metafile: true,
  removeNodeProtocol: false,
};

// The CommonJS declarations are copies of these, and `npm run typecheck` does the checking.
const declarations: Options = {
  entry: entries,
  format: "esm",
  dts: { only: true, compilerOptions: { noCheck: true } },
};

export default defineConfig([code, declarations]);
