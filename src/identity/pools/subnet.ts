import { IPV4, IPV6, type Notation } from "./notation.js";
import { includes, type Span, subtract } from "./spans.js";
import type { SubnetPool } from "./types.js";

/** Notes a fault in one field of a pool. */
export type Report = (field: string, message: string) => undefined;

interface Block {
  notation: Notation;
  prefixLength: number;
  /** Every address, the network's own included. */
  whole: Span;
  /** The address as it was written, which may have host bits. */
  written: bigint;
}

export interface Subnet {
  notation: Notation;
  /** The addresses that may be handed out. */
  spans: Span[];
  /** Every address of the `cidr`. */
  whole: Span;
  settings: { prefixLength: number; gateway?: string; dns?: string[] };
}

function parseBlock(text: string): Block | undefined {
  const [, address = "", length] = /^([^/]+)\/(\d{1,3})$/.exec(text) ?? [];
  const [notation, bits] = address.includes(":") ? [IPV6, 128] : [IPV4, 32];
  const written = notation.parse(address);
  if (written === undefined || Number(length) > bits) return undefined;
  const hostBits = (1n << BigInt(bits - Number(length))) - 1n;
  return { notation, prefixLength: Number(length), whole: [written & ~hostBits, written | hostBits], written };
}

function parseExclusion(text: string, notation: Notation): Span | undefined {
  const block = parseBlock(text);
  if (block) return block.notation === notation ? block.whole : undefined;
  const ends = text.split("-").map((end) => notation.parse(end.trim()));
  const [first, last] = [ends[0], ends.at(-1)];
  return ends.length <= 2 && first !== undefined && last !== undefined && first <= last ? [first, last] : undefined;
}

// Point-to-point links use both addresses (RFC 3021, RFC 6164). IPv6 has no broadcast, but its first is the routers'.
function hostAddresses({ whole, notation }: Block): Span {
  const [first, last] = whole;
  return last - first < 2n ? whole : [first + 1n, notation === IPV4 ? last - 1n : last];
}

export function readSubnet(pool: SubnetPool, report: Report): Subnet | undefined {
  const block = parseBlock(pool.cidr);
  if (!block) return report("cidr", 'Expected a subnet, such as "192.0.2.0/24" or "2001:db8::/64".');
  const { notation, prefixLength, whole } = block;
  const cidr = `${notation.format(whole[0])}/${prefixLength}`;
  if (block.written !== whole[0]) report("cidr", `This is an address within a subnet. Write "${cidr}".`);

  const address = (field: string, text: string): bigint | undefined =>
    notation.parse(text) ?? report(field, `Expected ${notation.noun}, without a prefix length.`);
  const inside = (field: string, value: bigint | undefined): bigint | undefined =>
    value === undefined || includes([whole], value) ? value : report(field, `This is outside ${cidr}.`);

  const gateway = pool.gateway === undefined ? undefined : address("gateway", pool.gateway);
  const isLinkLocal = notation === IPV6 && gateway !== undefined && gateway >> 118n === 0x3fan;
  if (!isLinkLocal) inside("gateway", gateway);

  const holes: Span[] = gateway === undefined ? [] : [[gateway, gateway]];
  for (const [index, text] of (pool.dns ?? []).entries()) {
    const server = notation.parse(text);
    if (server !== undefined) holes.push([server, server]);
    else if ((IPV4.parse(text) ?? IPV6.parse(text)) === undefined) report(`dns[${index}]`, "Expected an IP address.");
  }
  for (const [index, text] of (pool.exclude ?? []).entries()) {
    const [hole, field] = [parseExclusion(text, notation), `exclude[${index}]`];
    if (!hole) report(field, `Expected ${notation.noun}, a subnet, or a range written as "first-last".`);
    else if (hole[1] < whole[0] || hole[0] > whole[1]) report(field, `This is outside ${cidr}.`);
    else holes.push(hole);
  }

  const [from = whole[0], to = whole[1]] = (pool.range ?? []).map((text, index) =>
    inside(`range[${index}]`, address(`range[${index}]`, text)),
  );
  if (from > to) return report("range", "The first address is above the last. Swap them.");
  holes.push([-1n, from - 1n], [to + 1n, whole[1] + 1n]);

  const settings = {
    prefixLength,
    ...(gateway !== undefined && { gateway: notation.format(gateway) }),
    ...(pool.dns && { dns: [...pool.dns] }),
  };
  return { notation, spans: subtract(hostAddresses(block), holes), whole, settings };
}
