import { isIP, isIPv6 } from "node:net";
import type { DesiredIpv6 } from "../../../model/desired.js";
import { linkSettings } from "../../diff.js";
import type { WantedNic } from "../../driver.js";
import {
  type Config,
  freeSlot,
  ipConfigKey,
  type Nic,
  nicsOf,
  parseProperties,
  printNic,
  printProperties,
} from "../read/config.js";
import { type Guest, isUnbuilt, orderedNicsOf } from "../read/guest.js";
import { notesOf, readValues } from "../read/notes.js";
import { type Editor, type Edits, saved, templateOf, type Want } from "./editor.js";

/** Each wanted interface with the device that it is now, or a new one. A new VM's are numbered from 0. */
function pairNics(guest: Guest, want: Want): { wanted: WantedNic; device: Nic }[] {
  const present = orderedNicsOf(guest);
  // A VM that is rebuilt around its kept disks has lost the interfaces that it once inherited.
  const inherited = nicsOf(templateOf(guest, want)?.config ?? {}).map((nic) => ({ ...nic, mac: "" }));
  const taken = { ...guest.config };
  return (want.nics ?? []).map((wanted, index) => {
    const device = isUnbuilt(guest)
      ? [...present, ...inherited].find(({ slot }) => slot === `net${index}`)
      : present[index];
    const slot = isUnbuilt(guest) ? `net${index}` : (device?.slot ?? freeSlot(taken, "net", 32) ?? "net32");
    taken[slot] = "";
    return {
      wanted,
      device: device ?? { slot, model: "virtio", mac: "", bridge: "", vlan: undefined, mtu: undefined, rest: {} },
    };
  });
}

export const nicEdits: Editor = (guest, want) => {
  const edits: Edits = {};
  if (!want.nics) {
    const template = nicsOf(guest.config).length === 0 && templateOf(guest, want);
    for (const nic of template ? nicsOf(template.config) : []) edits[nic.slot] = printNic({ ...nic, mac: "" });
    return edits;
  }
  const pairs = pairNics(guest, want);
  for (const { slot, mac } of nicsOf(guest.config)) {
    const isOurs = isUnbuilt(guest) || guest.mark?.nics.some((nic) => nic.mac === mac);
    if (isOurs && !pairs.some(({ device }) => device.slot === slot))
      Object.assign(edits, { [slot]: null, [ipConfigKey(slot)]: null });
  }
  for (const { wanted, device } of pairs) {
    const text = printNic({ ...device, bridge: wanted.network, mac: wanted.mac, ...linkSettings(wanted, device) });
    if (text !== printNic(device)) edits[device.slot] = text;
  }
  return edits;
};

/** The two halves of an `ipconfigN`, by their keys. */
const IPV4 = { ip: "ip", gw: "gw" } as const;
const IPV6 = { ip: "ip6", gw: "gw6" } as const;

const bare = (cidr = ""): string => cidr.replace(/\/.*/, "");
const isSix = ({ address, gateway }: DesiredIpv6): boolean => isIPv6(address ?? gateway ?? "");

/** What an interface's addressing was before this change, less what Drover had set and what no copy may share. */
function undeclaredAddressing(
  guest: Guest,
  want: Want,
  { wanted, device }: { wanted: WantedNic; device: Nic },
  index: number,
): Config {
  const key = ipConfigKey(device.slot);
  const text = { ...templateOf(guest, want)?.config, ...saved(guest), ...readValues(notesOf(guest.mark).addressing) }[
    key
  ];
  const present = parseProperties(text ?? undefined);
  const prior = guest.mark?.nics[index];
  const isNew = isUnbuilt(guest) || !device.mac;
  const wasOurDhcp = !isNew && prior && prior.address === undefined && guest.mark?.digests.addressing !== undefined;
  for (const family of [IPV4, IPV6]) {
    const address = bare(present[family.ip]);
    const goes = isIP(address)
      ? isNew ||
        [prior?.address, prior?.ipv6?.address].includes(address) ||
        (family === IPV6 && wanted.unset?.includes("ipv6"))
      : family === IPV4 && wasOurDhcp;
    if (goes) for (const part of Object.values(family)) delete present[part];
  }
  return present;
}

/** Proxmox has no route metrics, so of each family only the first gateway is written. */
export function ipConfigEdits(guest: Guest, want: Want): Edits {
  const routed = new Set<string>();
  const edits = pairNics(guest, want).map((pair, index) => {
    const { wanted, device } = pair;
    const parts: Record<string, string | undefined> = undeclaredAddressing(guest, want, pair, index);
    function declare(family: typeof IPV4 | typeof IPV6, { address, prefixLength, gateway, pool }: DesiredIpv6): void {
      // While planning, a pool has not yet given its address.
      parts[family.ip] = address === undefined ? `(from ${pool})` : `${address}/${prefixLength}`;
      parts[family.gw] = routed.has(family.gw) ? undefined : gateway;
      if (gateway) routed.add(family.gw);
    }
    if (wanted.address ?? wanted.pool) declare(isSix(wanted) ? IPV6 : IPV4, wanted);
    else parts.ip ??= "dhcp";
    if (wanted.ipv6) declare(IPV6, wanted.ipv6);
    const { ip, gw, ip6, gw6 } = parts;
    return [ipConfigKey(device.slot), printProperties({ ip, gw, ip6, gw6 })];
  });
  return Object.fromEntries(edits);
}

/** The note of what the addressing was before `edits`. Where there already is one, the older values stay. */
export function addressingBefore(guest: Guest, edits: Edits): string | undefined {
  const keys = isUnbuilt(guest) ? [] : Object.keys(edits).filter((key) => key.startsWith("ipconfig"));
  const earlier = {
    ...Object.fromEntries(keys.map((key) => [key, guest.config[key] ?? null])),
    ...readValues(notesOf(guest.mark).addressing),
  };
  return Object.keys(earlier).length > 0 ? JSON.stringify(earlier) : undefined;
}
