import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import type { Options } from "tsup";
import entries from "../entries.json" with { type: "json" };

type Plugin = NonNullable<Options["esbuildPlugins"]>[number];

function lazyModules(): string[] {
  const files = readdirSync("src", { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".ts"));
  return files.flatMap((name) =>
    [...readFileSync(join("src", name), "utf8").matchAll(/\bimport\("(\.[^"]+)\.js"\)/g)].map(([, target]) =>
      resolve("src", dirname(name), `${target}.ts`),
    ),
  );
}

/**
 * esbuild makes a chunk for each set of entry points that share code, and Node pays for every file that it loads. With
 * each entry point and lazy module reaching all of the root entry, the root entry's code is one chunk.
 */
export function oneCoreChunk(): Plugin {
  const root = resolve(entries.index);
  const starts = new Set([...Object.values(entries).map((file) => resolve(file)), ...lazyModules()]);
  starts.delete(root);
  return {
    name: "one-core-chunk",
    setup(build) {
      build.onResolve({ filter: /^drover:core$/ }, () => ({ path: root, sideEffects: true }));
      build.onLoad({ filter: /\.ts$/ }, ({ path }) =>
        starts.has(path)
          ? { contents: `${readFileSync(path, "utf8")}\nimport "drover:core";`, loader: "ts" }
          : undefined,
      );
    },
  };
}
