import { mkdir, writeFile } from "node:fs/promises";
import { dirname, relative, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { refuse } from "./failure.js";

/** Editors complete and check a YAML file by this line. The schemas are built into the folder above the command. */
function schemaLine(file: string, kind: string): string {
  const schema = fileURLToPath(new URL(`../${kind}.schema.json`, import.meta.url));
  return `# yaml-language-server: $schema=${relative(dirname(resolve(file)), schema).replaceAll("\\", "/")}`;
}

/** Writes a YAML file under its schema line, unless something of that name exists. */
export async function createYamlFile(file: string, kind: "config" | "fleet", text: string): Promise<void> {
  await mkdir(dirname(file), { recursive: true });
  await writeFile(file, `${schemaLine(file, kind)}\n${text}`, { flag: "wx" }).catch((error: NodeJS.ErrnoException) => {
    if (error.code === "EEXIST")
      refuse(`${file} exists, and is never overwritten. Move it away, or name another file.`);
    throw error;
  });
}
