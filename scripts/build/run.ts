// Builds dist/: the code in both module formats, its declarations, the JSON Schema and the licence notices.
import { rm, writeFile } from "node:fs/promises";
import { build } from "tsup";
import { buildDeclarations } from "./declarations.js";
import { fleetJsonSchema } from "./json-schema.js";
import { bundledNotices } from "./notices.js";

await rm("dist", { recursive: true, force: true });
await build({ silent: true });
await buildDeclarations();
await writeFile("dist/fleet.schema.json", `${JSON.stringify(fleetJsonSchema())}\n`);
await writeFile("dist/THIRD-PARTY-NOTICES.txt", await bundledNotices("dist/metafile-esm.json"));
await Promise.all(["esm", "cjs"].map((format) => rm(`dist/metafile-${format}.json`)));
