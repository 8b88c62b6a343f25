import ipaddr from "ipaddr.js";

/** How one kind of value is written. Every value is a number underneath, so that all pools share their arithmetic. */
export interface Notation {
  noun: string;
  parse(text: string): bigint | undefined;
  format(value: bigint): string;
}

const fromBytes = (bytes: number[]): bigint => bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);

const toBytes = (value: bigint, count: number): number[] =>
  Array.from({ length: count }, (_, index) => Number((value >> BigInt(8 * (count - 1 - index))) & 0xffn));

export const INTEGER: Notation = {
  noun: "a whole number",
  parse: (text) => (/^\d{1,20}$/.test(text) ? BigInt(text) : undefined),
  format: String,
};

export const IPV4: Notation = {
  noun: "an IPv4 address",
  parse: (text) => (ipaddr.IPv4.isValidFourPartDecimal(text) ? fromBytes(text.split(".").map(Number)) : undefined),
  format: (value) => toBytes(value, 4).join("."),
};

export const IPV6: Notation = {
  noun: "an IPv6 address",
  parse: (text) =>
    text.length <= 45 && !text.includes("%") && ipaddr.IPv6.isValid(text)
      ? fromBytes(ipaddr.IPv6.parse(text).toByteArray())
      : undefined,
  format: (value) => new ipaddr.IPv6(toBytes(value, 16)).toRFC5952String(),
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
