import { isIPv6 } from "node:net";
import * as z from "zod/mini";

/** An SSH server as the user names it. `host` may be an alias of `ssh_config`. */
export interface Destination {
  host: string;
  user?: string;
  port?: number;
}

/** The far end of a forward, as the SSH server sees it. */
export type Target = { host: string; port: number } | { path: string };

// Names are put into ProxyCommand and Match exec, so nothing that a shell or getopt reads may pass.
const HOST_NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.+/-]*$/u;
const USER_NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.@+:=/-]*$/u;

export const isHostName = (name: string): boolean => name.length <= 255 && (HOST_NAME.test(name) || isIPv6(name));
export const isUserName = (name: string): boolean => name.length <= 255 && USER_NAME.test(name);

export function readPort(text: string): number | undefined {
  return /^\d{1,5}$/.test(text) && Number(text) >= 1 && Number(text) <= 65_535 ? Number(text) : undefined;
}

function readAddress(text: string): { host: string; port?: number } | undefined {
  if (isIPv6(text)) return { host: text };
  const [, bracketed, bare, digits] = /^(?:\[([^\]]+)\]|([^:]+))(?::(\d+))?$/.exec(text) ?? [];
  const host = bracketed ?? bare;
  if (host === undefined || !isHostName(host)) return undefined;
  if (digits === undefined) return { host };
  const port = readPort(digits);
  return port === undefined ? undefined : { host, port };
}

/** Reads `[user@]host[:port]`, with or without `ssh://` in front. */
export function readDestination(text: string): Destination | undefined {
  const bare = text.replace(/^ssh:\/\/(.*?)\/?$/, "$1");
  const at = bare.lastIndexOf("@");
  const address = readAddress(bare.slice(at + 1));
  if (!address || at < 0) return address;
  const user = bare.slice(0, at);
  // In this place a colon would start a password, which must not reach a message.
  return isUserName(user) && !user.includes(":") ? { ...address, user } : undefined;
}

/** Reads `host:port`, or the absolute path of a Unix socket. */
export function readTarget(text: string): Target | undefined {
  if (text.startsWith("/")) return /\p{Cc}/u.test(text) ? undefined : { path: text };
  const { host, port } = readAddress(text) ?? {};
  return host === undefined || port === undefined ? undefined : { host, port };
}

export function formatTarget(target: Target): string {
  if ("path" in target) return target.path;
  return `${isIPv6(target.host) ? `[${target.host}]` : target.host}:${target.port}`;
}

function readAs<T>(read: (text: string) => T | undefined, message: string): z.ZodMiniType<T, string> {
  const text = z.string().check(z.refine((value) => read(value) !== undefined, { error: message }));
  return z.pipe(
    text,
    z.transform((value) => read(value) as T),
  );
}

const DESTINATION_FORM = 'Expected an alias from ssh_config or "[user@]host[:port]", such as "ops@bastion:2222".';

/** Checks a `via` field and leaves it as text. */
export const viaSchema: z.ZodMiniType<string> = z
  .string()
  .check(z.refine((value) => readDestination(value) !== undefined, { error: DESTINATION_FORM }));

export const destinationSchema = readAs(readDestination, DESTINATION_FORM);
export const targetSchema = readAs(readTarget, 'Expected "host:port", or the absolute path of a Unix socket.');
