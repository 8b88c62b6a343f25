import type { NetworkSpec, Pool } from "drover";
import type { Edit, History } from "./history.js";
import type { Member } from "./wish.js";

/** How a runner's configuration has the pool `lan`: under another name, or on another subnet. */
export interface Lan {
  name: string;
  isMoved: boolean;
}

/** A subnet of 32 addresses, with its gateway on the first. */
type Subnet = [network: string, start: number];

const DMZ: Subnet = ["198.51.100.", 0];
const SAN: Subnet = ["198.51.100.", 64];
const subnetOf = ({ isMoved }: Lan): Subnet => ["192.0.2.", isMoved ? 64 : 0];

const poolOn = ([network, start]: Subnet): Pool => ({
  cidr: `${network}${start}/27`,
  gateway: `${network}${start + 1}`,
});
const within =
  ([network, start]: Subnet) =>
  (address: string): boolean =>
    address.startsWith(network) && Number(address.slice(network.length)) >> 5 === start >> 5;

export const sameSubnet = (a: string, b: string): boolean =>
  within([a.slice(0, a.lastIndexOf(".") + 1), Number(a.split(".")[3])])(b);

/** Only those that the history may use, since each runner checks them all. */
export function poolsOf(lan: Lan, { groups, neighbour, rounds }: History): Record<string, Pool> {
  const has = (kind: Edit): boolean => rounds.some(({ edit }) => edit === kind);
  return {
    [lan.name]: poolOn(subnetOf(lan)),
    ...((has("other pool") || has("move pool")) && { dmz: poolOn(DMZ) }),
    ...(has("add interface") && { san: poolOn(SAN) }),
    ...([...groups, neighbour].some((group) => group?.addressing === "dual stack") && {
      six: { cidr: "2001:db8::/120" },
    }),
  };
}

export const isFromPool = (address: string): boolean => /^(192\.0\.2\.|198\.51\.100\.|2001:)/.test(address);

const staticAddressOf = ({ wish, number }: Member): string => `203.0.113.${wish.firstNumber + number}`;

export const declaredMacOf = ({ wish, number }: Member): string | undefined =>
  wish.addressing === "declared MAC"
    ? `52:54:aa:00:00:${(wish.firstNumber + number).toString(16).padStart(2, "0")}`
    : undefined;

export function networksOf(member: Member, lan: Lan): NetworkSpec[] {
  const { addressing, pool, hasSecondNic } = member.wish;
  const first: NetworkSpec = { network: "br0" };
  if (addressing === "static") first.address = `${staticAddressOf(member)}/24`;
  else first.pool = pool === "lan" ? lan.name : pool;
  if (addressing === "declared MAC") first.mac = declaredMacOf(member);
  if (addressing === "dual stack") first.ipv6 = { pool: "six" };
  return hasSecondNic ? [first, { network: "br1", pool: "san" }] : [first];
}

/** One test for each address that a member should have. */
export function addressTestsOf(member: Member, lan: Lan): ((address: string) => boolean)[] {
  const { addressing, pool, hasSecondNic } = member.wish;
  return [
    addressing === "static"
      ? (address) => address === staticAddressOf(member)
      : within(pool === "lan" ? subnetOf(lan) : DMZ),
    ...(addressing === "dual stack" ? [(address: string) => address.includes(":")] : []),
    ...(hasSecondNic ? [within(SAN)] : []),
  ];
}
