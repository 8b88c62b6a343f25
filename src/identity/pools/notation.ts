import { isIPv4 } from "node:net";
import ipaddr from "ipaddr.js";

/** How one kind of value is written. Every value is a number underneath, so that all pools share their arithmetic. */
export interface Notation {
  noun: string;
  parse(text: string): bigint | undefined;
  format(value: bigint): string;
}

const fromBytes = (bytes: number[]): bigint => bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);

// Every allocation formats a value, and the general formatter of ipaddr.js would make IPv6 pools the slowest.
function formatIpv6(value: bigint): string {
  const digits = value.toString(16).padStart(32, "0");
  const groups: string[] = [];
  let [run, longest, longestEnd] = [0, 1, 0];
  for (let at = 0; at < 32; at += 4) {
    let start = at;
    while (start < at + 3 && digits[start] === "0") start++;
    const group = digits.slice(start, at + 4);
    groups.push(group);
    run = group === "0" ? run + 1 : 0;
    if (run > longest) [longest, longestEnd] = [run, groups.length];
  }
  if (longestEnd === 0) return groups.join(":");
  return `${groups.slice(0, longestEnd - longest).join(":")}::${groups.slice(longestEnd).join(":")}`;
}

export const INTEGER: Notation = {
  noun: "a whole number",
  parse: (text) => (/^\d{1,20}$/.test(text) ? BigInt(text) : undefined),
  format: String,
};

export const IPV4: Notation = {
  noun: "an IPv4 address",
  parse: (text) =>
    isIPv4(text) ? BigInt(text.split(".").reduce((sum, byte) => sum * 256 + Number(byte), 0)) : undefined,
  format: (value) => [24n, 16n, 8n, 0n].map((shift) => (value >> shift) & 0xffn).join("."),
};

export const IPV6: Notation = {
  noun: "an IPv6 address",
  parse: (text) =>
    text.length <= 45 && !text.includes("%") && ipaddr.IPv6.isValid(text)
      ? fromBytes(ipaddr.IPv6.parse(text).toByteArray())
      : undefined,
  format: formatIpv6,
};

export const MAC: Notation = {
  noun: "a MAC address",
  parse: (text) =>
    /^[0-9a-f]{2}([:-][0-9a-f]{2}){5}$/i.test(text) ? BigInt(`0x${text.replace(/[:-]/g, "")}`) : undefined,
  format: (value) =>
    value
      .toString(16)
      .padStart(12, "0")
      .replace(/..(?!$)/g, "$&:"),
};

export const withoutPrefixLength = (text: string): string => text.replace(/\/\d{1,3}$/, "");

/** The one spelling of an address or a MAC. Other text stays as it is. */
export function canonical(text: string): string {
  if (!text.includes(":") && !text.includes("/") && !text.includes("-")) return text;
  const bare = withoutPrefixLength(text);
  for (const notation of [IPV4, MAC, IPV6]) {
    const value = notation.parse(bare);
    if (value !== undefined) return notation.format(value);
  }
  return text;
}
