import ipaddr from "ipaddr.js";
import { parseDocument } from "yaml";
import { isPlainObject } from "../../../base/json.js";
import type { DesiredCloudInit } from "../../../model/desired.js";
import type { WantedNic } from "../../driver.js";
import { isForeignUserData, rawUserData, renderUserData, toYaml } from "../../shared/cloud-config.js";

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

interface Addressing {
  address?: string | undefined;
  prefixLength?: number | undefined;
  gateway?: string | undefined;
}

function defaultRoute({ address, prefixLength, gateway }: Addressing, metric: number): Record<string, unknown>[] {
  if (address === undefined || gateway === undefined) return [];
  const [own, via] = [ipaddr.parse(address), ipaddr.parse(gateway)];
  const isNeighbour = own.kind() === via.kind() && via.match(own, prefixLength);
  const to = via.kind() === "ipv6" ? "::/0" : "0.0.0.0/0";
  return [{ to, via: gateway, metric, ...(!isNeighbour && { "on-link": true }) }];
}

function networkConfig(nics: readonly WantedNic[], { dns = [], searchDomains = [] }: DesiredCloudInit = {}): string {
  const hasServers = dns.length > 0 || nics.some((nic) => nic.dns?.length);
  const ethernet = (nic: WantedNic, index: number): Record<string, unknown> => {
    const servers = [...new Set([...(nic.dns ?? []), ...dns])];
    // Some of cloud-init's renderers drop search domains that stand without a server.
    const isSearched = searchDomains.length > 0 && (servers.length > 0 || !hasServers);
    const nameservers = {
      ...(servers.length > 0 && { addresses: servers }),
      ...(isSearched && { search: searchDomains }),
    };
    const fixed = [nic, nic.ipv6 ?? {}].filter((it: Addressing) => it.address !== undefined);
    // Of several default routes, that of the first interface wins.
    const metric = 100 + index;
    const routes = fixed.flatMap((it) => defaultRoute(it, metric));
    return {
      match: { macaddress: nic.mac },
      "set-name": `eth${index}`,
      ...(nic.address === undefined && { dhcp4: true, "dhcp4-overrides": { "route-metric": metric } }),
      ...(fixed.length > 0 && { addresses: fixed.map((it) => `${it.address}/${it.prefixLength ?? 64}`) }),
      ...(routes.length > 0 && { routes }),
      ...(nic.mtu !== undefined && { mtu: nic.mtu }),
      ...(Object.keys(nameservers).length > 0 && { nameservers }),
    };
  };
  return toYaml({ version: 2, ethernets: Object.fromEntries(nics.map((nic, at) => [`eth${at}`, ethernet(nic, at)])) });
}

/** The fields that go in the user data. The others have files of their own. */
export const userFields = ({ user, sshKeys, userData }: DesiredCloudInit = {}): DesiredCloudInit => ({
  user,
  sshKeys,
  userData,
});

export type SeedFiles = Map<string, string | Buffer>;

/** What one of a seed's YAML files says, or nothing if it is broken. */
export function readSeedYaml(files: SeedFiles | undefined, name: string, schema: "yaml-1.1" | "failsafe"): unknown {
  try {
    const document = parseDocument(String(files?.get(name) ?? ""), { schema, merge: true, logLevel: "silent" });
    return document.errors.length > 0 ? undefined : document.toJS();
  } catch {
    return undefined;
  }
}

/** What a seed's `meta-data` says. */
export function metaDataOf(files: SeedFiles | undefined): Record<string, unknown> {
  const data = readSeedYaml(files, "meta-data", "yaml-1.1");
  return isPlainObject(data) ? data : {};
}

/** The files of a NoCloud seed. For what is not declared, those of the `earlier` seed stay. */
export function seedFiles(content: SeedContent, earlier: SeedFiles = new Map()): SeedFiles {
  const { instanceId, hostname, cloudInit, nics } = content;
  const files = new Map(earlier);
  const metaData = { ...metaDataOf(earlier), "instance-id": instanceId, "local-hostname": hostname };
  if (nics) {
    files.set("network-config", networkConfig(nics, cloudInit));
    Object.assign(metaData, { "network-interfaces": undefined });
  }
  if (cloudInit || !files.has("user-data"))
    files.set("user-data", renderUserData(userFields(cloudInit)) ?? "#cloud-config\n{}\n");
  // User data that only lacks its first line must not lock its owner out.
  if (cloudInit)
    Object.assign(metaData, {
      "public-keys": isForeignUserData(rawUserData(cloudInit)) ? cloudInit.sshKeys : undefined,
    });
  return files.set("meta-data", toYaml(metaData));
}
