// Builds dist/: the code in both module formats, its declarations, the JSON Schema and the licence notices.
import { readdir, readFile, rm, writeFile } from "node:fs/promises";
import { build } from "tsup";
import { fleetJsonSchema } from "./json-schema.js";
import { bundledNotices } from "./notices.js";

await rm("dist", { recursive: true, force: true });
await build({ silent: true });

for (const name of (await readdir("dist")).filter((file) => file.endsWith(".d.ts"))) {
  const text = await readFile(`dist/${name}`, "utf8");
  await writeFile(`dist/${name.replace(/ts$/, "cts")}`, text.replace(/(['"]\.\/[\w.-]+)\.js(['"])/g, "$1.cjs$2"));
}
await writeFile("dist/fleet.schema.json", `${JSON.stringify(fleetJsonSchema())}\n`);
await writeFile("dist/THIRD-PARTY-NOTICES.txt", await bundledNotices("dist/metafile-esm.json"));
await Promise.all(["esm", "cjs"].map((format) => rm(`dist/metafile-${format}.json`)));
