// Builds dist/: the code in both module formats, its declarations, the command, the JSON Schemas and the licence notices.
import { rm, writeFile } from "node:fs/promises";
import { build } from "tsup";
import { configJsonSchema } from "./config-schema.js";
import { buildDeclarations } from "./declarations.js";
import { fleetJsonSchema } from "./json-schema.js";
import { bundledNotices } from "./notices.js";

await rm("dist", { recursive: true, force: true });
await build({ silent: true });
await buildDeclarations();
await writeFile("dist/fleet.schema.json", `${JSON.stringify(fleetJsonSchema())}\n`);
await writeFile("dist/config.schema.json", `${JSON.stringify(configJsonSchema())}\n`);
const metafiles = ["dist/metafile-esm.json", "dist/metafile-cjs.json", "dist/cli/metafile-esm.json"];
await writeFile("dist/THIRD-PARTY-NOTICES.txt", await bundledNotices(metafiles));
await Promise.all(metafiles.map((file) => rm(file)));
