import type { DesiredCloudInit } from "../../../model/desired.js";
import type { WantedNic } from "../../driver.js";
import { renderUserData, toYaml } from "../../shared/cloud-config.js";

export interface SeedContent {
  /** cloud-init applies user data and network settings once for each instance id. */
  instanceId: string;
  hostname: string;
  cloudInit: DesiredCloudInit | undefined;
  nics: readonly WantedNic[] | undefined;
}

/** The nearest thing to a VM's name that is a host name. */
export function hostnameFor(name: string): string {
  const labels = name.split(".").map((label) =>
    label
      .replace(/[^A-Za-z0-9]+/g, (run) => (/^-+$/.test(run) ? run : "-"))
      .slice(0, 63)
      .replace(/^-+|-+$/g, ""),
  );
  return labels.filter(Boolean).join(".") || "vm";
}

function ethernet(nic: WantedNic, index: number, cloudInit: DesiredCloudInit = {}): Record<string, unknown> {
  const { mac, address, prefixLength, gateway, mtu } = nic;
  const servers = [...new Set([...(nic.dns ?? []), ...(cloudInit.dns ?? [])])];
  const nameservers = {
    ...(servers.length > 0 && { addresses: servers }),
    ...(cloudInit.searchDomains?.length && { search: cloudInit.searchDomains }),
  };
  // Of several default routes, that of the first interface wins.
  const route = { to: gateway?.includes(":") ? "::/0" : "0.0.0.0/0", via: gateway, metric: 100 + index };
  return {
    match: { macaddress: mac },
    "set-name": `eth${index}`,
    ...(address === undefined ? { dhcp4: true } : { addresses: [`${address}/${prefixLength}`] }),
    ...(address !== undefined && gateway !== undefined && { routes: [route] }),
    ...(mtu !== undefined && { mtu }),
    ...(Object.keys(nameservers).length > 0 && { nameservers }),
  };
}

/** The files of a NoCloud seed. For what is not declared, those of the `earlier` seed stay. */
export function seedFiles(content: SeedContent, earlier: ReadonlyMap<string, string> = new Map()): Map<string, string> {
  const { instanceId, hostname, cloudInit, nics } = content;
  const { user, sshKeys, userData } = cloudInit ?? {};
  const ethernets = nics?.map((nic, index) => [`eth${index}`, ethernet(nic, index, cloudInit)]);
  const network = ethernets
    ? toYaml({ version: 2, ethernets: Object.fromEntries(ethernets) })
    : earlier.get("network-config");
  const settings = cloudInit ? renderUserData({ user, sshKeys, userData }) : earlier.get("user-data");
  const files = new Map([
    ["meta-data", toYaml({ "instance-id": instanceId, "local-hostname": hostname })],
    ["user-data", settings ?? "#cloud-config\n{}\n"],
  ]);
  return network === undefined ? files : files.set("network-config", network);
}
