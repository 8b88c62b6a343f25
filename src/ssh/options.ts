import * as z from "zod/mini";
import { durationSchema, fields } from "../base/schema.js";
import { type Duration, readDuration } from "../base/units.js";
import { isHostName, isUserName } from "./destination.js";
import { readPin } from "./trust/keys.js";

/** How to connect. All of it is plain JSON, and each field overrides what `ssh_config` says. */
export interface SshOptions {
  /** Read this file alone, as `ssh -F` does, or none if `false`. By default `~/.ssh/config` and the system's. */
  configFile?: string | false;
  /** The user on the destination, unless the destination is written `user@host`. */
  user?: string;
  /** Private keys to try first on every hop, each a path or the text of the key. */
  keys?: string[];
  /** Unlocks encrypted keys. */
  passphrase?: string;
  /** The password on the destination. It is never sent to a jump host. */
  password?: string;
  /** The agent's socket, or `false` for no agent. By default `IdentityAgent`, else `SSH_AUTH_SOCK`. */
  agent?: string | false;
  /** Use this file in place of the user's `known_hosts`. */
  knownHostsFile?: string;
  /**
   * Pins the destination's key: a `SHA256:…` fingerprint, a public key, or a list of them.
   * An object gives pins by host name or alias, and so reaches jump hosts too.
   */
  hostKey?: string | string[] | Record<string, string | string[]>;
  /** Trust and record the key of a host that has none on record. A changed key is still refused. */
  acceptNewHostKeys?: boolean;
  /** The limit for logging in to each hop, and for opening each stream. By default `ConnectTimeout`, else `"20s"`. */
  connectTimeout?: Duration;
  /** The pause between keepalives. By default `ServerAliveInterval`, else `"10s"`. */
  keepaliveInterval?: Duration;
  /** How many keepalives may go unanswered before the link counts as dead. By default `ServerAliveCountMax`, else 3. */
  keepaliveCount?: number;
  /** `"openssh"` runs the system's `ssh`, for certificates, hardware keys and Kerberos. By default `"ssh2"`. */
  transport?: "ssh2" | "openssh";
}

const text = z.string().check(z.minLength(1));
const path = text.check(z.regex(/^\P{Cc}*$/u, { error: "A path cannot hold control characters." }));

const isNotZero = (duration: string): boolean => {
  const reading = readDuration(duration);
  return "error" in reading || reading.value > 0;
};
const period = durationSchema.check(z.refine(isNotZero, { error: "Expected more than no time at all." }));

const pin = z.string().check(
  z.refine((value) => readPin(value) !== undefined, {
    error: 'Expected a fingerprint as `ssh-keygen -l` prints it ("SHA256:…") or a public key ("ssh-ed25519 AAAA…").',
  }),
);
const pinList = z.array(pin).check(z.minLength(1));
const pinsByHost = z.record(z.string(), z.union([pin, pinList])).check(
  z.refine((pins) => Object.keys(pins).every(isHostName), {
    error: "Name each host as it is written in the destination or in ProxyJump, without a user or a port.",
  }),
);

export const sshOptionsSchema: z.ZodMiniType<SshOptions> = fields({
  configFile: z.optional(z.union([path, z.literal(false)], { error: "Expected a path, or false for none." })),
  user: z.optional(z.string().check(z.refine(isUserName, { error: "This is not a user name." }))),
  keys: z.optional(z.array(text)),
  passphrase: z.optional(z.string()),
  password: z.optional(z.string()),
  agent: z.optional(z.union([path, z.literal(false)], { error: "Expected a socket's path, or false for none." })),
  knownHostsFile: z.optional(path),
  hostKey: z.optional(z.union([pin, pinList, pinsByHost])),
  acceptNewHostKeys: z.optional(z.boolean()),
  connectTimeout: z.optional(period),
  keepaliveInterval: z.optional(period),
  keepaliveCount: z.optional(z.int().check(z.minimum(1))),
  transport: z.optional(z.enum(["ssh2", "openssh"])),
});

export const DEFAULT_CONNECT_TIMEOUT_MS = 20_000;
export const DEFAULT_KEEPALIVE_INTERVAL_MS = 10_000;
export const DEFAULT_KEEPALIVE_COUNT = 3;

const LONGEST_KEY_PATH = 300;

/** Whether an entry of `keys` is the key itself. A mangled key must not pass for a path, since messages quote paths. */
export const isKeyText = (key: string): boolean => key.length > LONGEST_KEY_PATH || /-----BEGIN |\n/.test(key);
