import { readFileSync } from "node:fs";
import type { StandIn } from "../lab/proxmox/index.js";
import { writeFiles } from "./folder.js";

/** What a configuration that names no port or certificate needs to reach the stand-in. */
export const environmentOf = ({ options }: StandIn): Record<string, string> => ({
  PVE_URL: options.endpoints[0]!,
  PVE_CA: options.ca,
  PVE_TOKEN: options.token,
});

/** Brings back a project as the first release left it: its program, state and store, and its guests with their marks. */
export function restoreRelease(engine: "pulumi" | "terraform", folder: string, pve: StandIn): void {
  const { files, guests } = JSON.parse(readFileSync(new URL(`fixtures/v1-${engine}.json`, import.meta.url), "utf8"));
  writeFiles(folder, files);
  for (const { vmid, name, node, config } of guests) {
    const { scsi0, ...rest } = config;
    pve.addGuest({ vmid, name, node, config: { ...rest, ide2: "ceph:cloudinit" } });
  }
}
