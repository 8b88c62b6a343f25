// Bundles the provider into a local mirror: npx tsx examples/terraform-provider/install.ts [MIRROR]
import { writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "tsup";

const SOURCE = "localhost/drover/drover";
const VERSION = "0.1.0";
// Drover's optional peers are installed by those who need them, and ssh2 works without its native add-ons.
const LEFT_OUT = /^(proxmox-api|pg|@aws-sdk\/client-s3|cpu-features)(\/|$)|\.node$/;

const mirror = resolve(process.argv[2] ?? join(homedir(), ".terraform.d", "plugins"));
const platform = `${process.platform}_${process.arch === "x64" ? "amd64" : process.arch}`;
const folder = join(mirror, SOURCE, VERSION, platform);

await build({
  config: false,
  silent: true,
  entry: [fileURLToPath(new URL("main.ts", import.meta.url))],
  outDir: join(folder, "lib"),
  outExtension: () => ({ js: ".mjs" }),
  clean: true,
  format: "esm",
  target: "node20",
  shims: true,
  external: [LEFT_OUT],
  noExternal: [new RegExp(`^(?!.*(${LEFT_OUT.source}))`)],
  banner: {
    js: 'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);',
  },
});

// Terraform runs this file by its name, and Node refuses a module whose name ends in a version.
const launcher = '#!/bin/sh\nexec node "$(dirname "$0")/lib/main.mjs"\n';
await writeFile(join(folder, `terraform-provider-drover_v${VERSION}`), launcher, { mode: 0o755 });
console.log(`Installed ${SOURCE} ${VERSION} in ${mirror}`);
