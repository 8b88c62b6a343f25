import * as z from "zod/mini";
import { DroverError } from "../../../base/errors.js";
import type { Api } from "../api/api.js";
import { hasStatus } from "../api/errors.js";
import type { Guest } from "./found.js";
import { isShelved } from "./server-state.js";

/** Nova gives the last 100 KiB. */
export async function readConsole(api: Api, { id, name, detail }: Guest): Promise<string> {
  if (isShelved(detail.server)) {
    throw new DroverError("unsupported", `${name} is shelved, so no host has its log. Start it first.`);
  }
  try {
    const body = { "os-getConsoleOutput": {} };
    const reply = await api.send("compute", "POST", `/servers/${id}/action`, body, { onlyReads: true });
    return reply.read("output", z.nullish(z.string())) ?? "";
  } catch (cause) {
    if (!hasStatus(cause, 501)) throw cause;
    const message = `The hypervisor of ${name} keeps no console log. Use "openstack console url show".`;
    throw new DroverError("unsupported", message, { cause });
  }
}
