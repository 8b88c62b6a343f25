import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import * as z from "zod/mini";
import { DroverError, messageOf } from "../../base/errors.js";
import { fields, parse } from "../../base/schema.js";
import { suggest } from "../../base/text.js";
import { fileStore, memoryStore } from "../../identity/index.js";

type Options = Record<string, unknown>;

const fileOptions = fields({ path: z.string().check(z.minLength(1)) });

// Each checks its own options, and is loaded only when it is named.
const BUILT_IN: Record<string, (options: never) => unknown> = {
  libvirt: async (options) => (await import("../../drivers/libvirt/index.js")).libvirt(options),
  proxmox: async (options) => (await import("../../drivers/proxmox/index.js")).proxmox(options),
  openstack: async (options) => (await import("../../drivers/openstack/index.js")).openstack(options),
  s3: async (options) => (await import("../../identity/stores/s3/index.js")).s3Store(options),
  postgres: async (options) => (await import("../../identity/stores/postgres/index.js")).postgresStore(options),
  file: (options) => fileStore(parse(fileOptions, options, "The file store").path),
  memory: (options) => parse(fields({}), options, "The memory store") && memoryStore(),
};

/** The working directory comes first. `require` cannot see a package that is only an ES module, but `import` may. */
function findModule(name: string): string {
  const from = pathToFileURL(join(process.cwd(), "index.js"));
  try {
    return pathToFileURL(createRequire(from).resolve(name)).href;
  } catch {
    return name.startsWith(".") ? new URL(name, from).href : name;
  }
}

async function loadFactory(name: string, exported: string): Promise<(options: Options) => unknown> {
  const loaded: Options = await import(findModule(name)).catch((cause: unknown) => {
    const message = `The module ${name} cannot be loaded from ${process.cwd()}: ${messageOf(cause)}`;
    throw new DroverError("missing-dependency", message, { cause });
  });
  // A CommonJS module's exports may all be behind `default`.
  const factory = [loaded[exported], Object(loaded.default)[exported]].find((found) => typeof found === "function");
  if (factory) return factory;
  const functions = Object.keys(loaded).filter((key) => typeof loaded[key] === "function");
  const message = `The module ${name} exports no function "${exported}". Set "export". ${suggest(exported, functions)}`;
  throw new DroverError("invalid-input", message);
}

/** Makes the driver, store or pool that a checked configuration names. */
export async function makePlugin({
  type,
  module,
  export: exported = "default",
  ...options
}: Options): Promise<unknown> {
  if (typeof module !== "string") return BUILT_IN[String(type)]?.(options as never);
  return (await loadFactory(module, String(exported)))(options);
}
