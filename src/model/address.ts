import { isIP, SocketAddress } from "node:net";

/** The usual spelling of an IP address, or `undefined` if it is none. */
export function normalizeAddress(text: string): string | undefined {
  const family = text.includes("%") ? 0 : isIP(text);
  if (family === 0) return undefined;
  return family === 4 ? text : new SocketAddress({ address: text, family: "ipv6" }).address;
}

/** Splits `"192.0.2.5/24"`. The prefix may be left out. */
export function readAddress(text: string): { address: string; prefixLength?: number } | undefined {
  const [, bare = "", prefix] = /^([^/]*)(?:\/(\d{1,3}))?$/.exec(text) ?? [];
  const address = normalizeAddress(bare);
  if (address === undefined) return undefined;
  if (prefix === undefined) return { address };
  return Number(prefix) <= (address.includes(":") ? 128 : 32) ? { address, prefixLength: Number(prefix) } : undefined;
}
