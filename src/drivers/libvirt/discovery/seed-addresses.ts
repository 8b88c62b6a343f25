import ipaddr from "ipaddr.js";
import * as z from "zod/mini";
import type { NetworkSpec } from "../../../model/fleet.js";
import { readSeedYaml, type SeedFiles } from "../seed/files.js";

type Addressing = Pick<NetworkSpec, "address" | "gateway" | "ipv6">;

/** One interface of a `network-config`, in either version. */
interface Entry {
  mac: string | undefined;
  addresses: string[];
  gateways: (string | undefined)[];
}

const text = z.optional(z.string());
const listOf = <T extends z.ZodMiniType>(item: T) => z._default(z.array(item), []);
const ethernet = z.object({
  match: z.optional(z.object({ macaddress: text })),
  addresses: listOf(z.string()),
  gateway4: text,
  gateway6: text,
  routes: listOf(z.object({ to: text, via: text })),
});
const link = z.object({
  type: text,
  mac_address: text,
  subnets: listOf(z.object({ address: text, netmask: text, gateway: text })),
});
const settings = z.object({ ethernets: z.optional(z.record(z.string(), ethernet)), config: listOf(link) });
const configSchema = z.union([z.object({ network: settings }), settings]);

const DEFAULT_ROUTES = ["default", "0.0.0.0/0", "::/0"];

function withPrefix(address = "", netmask = ""): string {
  if (address.includes("/")) return address;
  return `${address}/${ipaddr.IPv4.isValidFourPartDecimal(netmask) ? ipaddr.parse(netmask).prefixLengthFromSubnetMask() : netmask}`;
}

function entriesOf(files: SeedFiles): Entry[] {
  // Every value stays text, or a MAC of digits alone would be a number.
  const { data } = configSchema.safeParse(readSeedYaml(files, "network-config", "failsafe"));
  if (!data) return [];
  const { ethernets = {}, config } = "network" in data ? data.network : data;
  return [
    ...Object.values(ethernets).map(({ match, addresses, gateway4, gateway6, routes }) => ({
      mac: match?.macaddress,
      addresses,
      gateways: [
        gateway4,
        gateway6,
        ...routes.map(({ to = "", via }) => (DEFAULT_ROUTES.includes(to) ? via : undefined)),
      ],
    })),
    ...config
      .filter(({ type }) => type === "physical")
      .map(({ mac_address, subnets }) => ({
        mac: mac_address,
        addresses: subnets.map(({ address, netmask }) => withPrefix(address, netmask)),
        gateways: subnets.map(({ gateway }) => gateway),
      })),
  ];
}

/**
 * The static addresses that a seed gives the interface with this MAC. An entry that goes by the guest's own name for
 * an interface counts only where there is one of each.
 */
export function addressingIn(files: SeedFiles, mac: string, isOnlyNic: boolean): Addressing {
  const entries = entriesOf(files);
  const entry = entries.find((it) => (it.mac?.toLowerCase() ?? (isOnlyNic && entries.length === 1 && mac)) === mac);
  const fixed = (family: typeof ipaddr.IPv4 | typeof ipaddr.IPv6): Addressing | undefined => {
    const address = entry?.addresses.find((it) => family.isValidCIDR(it));
    const gateway = entry?.gateways.find((it) => it !== undefined && family.isValid(it));
    return address === undefined ? undefined : { address, ...(gateway && { gateway }) };
  };
  const [four, six] = [fixed(ipaddr.IPv4), fixed(ipaddr.IPv6)];
  return { ...four, ...(six && { ipv6: six }) };
}
