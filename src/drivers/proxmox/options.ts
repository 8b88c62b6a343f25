import { X509Certificate } from "node:crypto";
import * as z from "zod/mini";
import { type Problem, ValidationError } from "../../base/errors.js";
import { isPlainObject } from "../../base/json.js";
import { check, durationSchema, fields } from "../../base/schema.js";
import { type Duration, parseDuration } from "../../base/units.js";
import { viaSchema } from "../../ssh/destination.js";
import { type SshOptions, sshOptionsSchema } from "../../ssh/options.js";
import { readFingerprint } from "../shared/http-connect.js";

/** How to reach one Proxmox VE cluster, or one standalone node. All of it is plain JSON. */
export interface ProxmoxOptions {
  /** Nodes of one cluster, tried in order: `"pve1.example.com"` (port 8006) or `"https://host:port"`. */
  endpoints: string[];
  /** An API token, as `user@realm!name=secret`. Give this, or `username` and `password`. */
  token?: string;
  /** `user@realm`. */
  username?: string;
  password?: string;
  /** The PEM text of `/etc/pve/pve-root-ca.pem`. With neither this nor `fingerprints`, the system's CAs are trusted. */
  ca?: string;
  /** SHA-256 fingerprints of the nodes' certificates: a list for all endpoints, or one for each entry of `endpoints`. */
  fingerprints?: string[] | Record<string, string>;
  /** The first and last VMID that Drover may pick. By default the datacenter's `next-id` range. */
  vmids?: readonly [number, number];
  /** The resource pool that new VMs join. */
  pool?: string;
  /** Labels for placement, by node name. */
  labels?: Record<string, Record<string, string>>;
  /** An SSH destination through which the endpoints are reached. */
  via?: string;
  ssh?: SshOptions;
  /** The driver's name in a cluster that has several. Default `"proxmox"`. */
  name?: string;
  /** How many VMs are changed at once. Default 8. */
  concurrency?: number;
  /** How many clones run at once on one storage. Default 1. */
  clonesPerStorage?: number;
  /** How long a guest has to shut down. Default `"3m"`. */
  shutdownTimeout?: Duration;
  /** Cuts the power of a guest that has not shut down by then. By default the step fails and the guest runs on. */
  forceStop?: boolean;
  /** How long to wait for the HA manager to act, or for another task to unlock a VM. Default `"5m"`. */
  waitTimeout?: Duration;
  /** The limit for one request. Default `"40s"`, above the 30 s that a node waits for another. */
  requestTimeout?: Duration;
}

/** The options that hold no secret, with their defaults. */
export interface Settings {
  name: string;
  vmids: readonly [number, number] | undefined;
  pool: string | undefined;
  labels: Record<string, Record<string, string>>;
  concurrency: number;
  clonesPerStorage: number;
  shutdownMs: number;
  forceStop: boolean;
  waitMs: number;
  isRoot: boolean;
}

export const VMID_LIMITS = [100, 999_999_999] as const;

/** An endpoint's origin, or `undefined` if it is not a bare host or an HTTPS address of the API. */
export function originOf(endpoint: string): string | undefined {
  const hasScheme = endpoint.includes("://");
  const text = hasScheme ? endpoint : `https://${endpoint}${/:\d+\/?$/.test(endpoint) ? "" : ":8006"}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isPlain = url && !url.username && !url.password && !url.search && /^\/(api2\/json\/?)?$/.test(url.pathname);
  return isPlain && url.protocol === "https:" ? url.origin : undefined;
}

function isCertificate(pem: string): boolean {
  try {
    return Boolean(new X509Certificate(pem));
  } catch {
    return false;
  }
}

const text = (holds: (value: string) => unknown, error: string): z.ZodMiniString<string> =>
  z.string().check(z.refine((value) => Boolean(holds(value)), { error }));
const positive = z.int().check(z.minimum(1));
const vmid = z.int().check(z.minimum(VMID_LIMITS[0]), z.maximum(VMID_LIMITS[1]));
const pin = text(readFingerprint, 'Expected a SHA-256 fingerprint, as `pvenode cert info` prints it ("AB:CD:…").');
const period = durationSchema.check(z.refine((value) => /[1-9]/.test(value), { error: "Expected more than no time." }));

export const poolSchema = text((id) => /^[\w.-]+(\/[\w.-]+){0,2}$/.test(id), "This is not the id of a resource pool.");

const optionsSchema: z.ZodMiniType<ProxmoxOptions> = fields({
  endpoints: z.array(text(originOf, 'Expected a host name, or "https://host:port".')).check(z.minLength(1)),
  token: z.optional(
    text((token) => /^[!-~]+@[\w.-]+![\w.-]+=[!-~]+$/.test(token), 'Expected the form "user@realm!name=secret".'),
  ),
  username: z.optional(text((user) => /^\S+@[\w.-]+$/.test(user), 'Expected "user@realm", such as "drover@pve".')),
  password: z.optional(z.string().check(z.minLength(1))),
  ca: z.optional(
    text(isCertificate, "Expected the PEM text of a certificate. If this is a path, read the file first."),
  ),
  fingerprints: z.optional(z.union([z.array(pin).check(z.minLength(1)), z.record(z.string(), pin)])),
  vmids: z.optional(
    z.tuple([vmid, vmid]).check(z.refine(([first, last]) => first <= last, { error: "Put the lower VMID first." })),
  ),
  pool: z.optional(poolSchema),
  labels: z.optional(z.record(z.string(), z.record(z.string(), z.string()))),
  via: z.optional(viaSchema),
  ssh: z.optional(sshOptionsSchema),
  name: z.optional(z.string().check(z.minLength(1))),
  concurrency: z.optional(positive),
  clonesPerStorage: z.optional(positive),
  shutdownTimeout: z.optional(period),
  forceStop: z.optional(z.boolean()),
  waitTimeout: z.optional(period),
  requestTimeout: z.optional(period),
});

function contradictions(given: Record<string, unknown>): Problem[] {
  const has = (key: string): boolean => given[key] !== undefined;
  const { endpoints, fingerprints } = given;
  const unpinned =
    isPlainObject(fingerprints) &&
    Array.isArray(endpoints) &&
    endpoints.some((each) => !(String(each) in fingerprints));
  const rules: [broken: boolean, path: string, message: string][] = [
    [!has("token") && !has("username"), "token", "Give a token, or a username and a password."],
    [has("token") && (has("username") || has("password")), "token", "Give a token or a password, not both."],
    [!has("token") && has("username") && !has("password"), "password", "This is required with a username."],
    [has("ca") && has("fingerprints"), "fingerprints", "Give a CA or fingerprints, not both."],
    [unpinned, "fingerprints", "Give one for each endpoint, under its spelling in `endpoints`."],
    [has("ssh") && !has("via"), "ssh", "This has no effect without `via`."],
  ];
  return rules.filter(([broken]) => broken).map(([, path, message]) => ({ path, message }));
}

export function parseOptions(given: unknown): ProxmoxOptions {
  const { value, problems } = check(optionsSchema, given);
  if (isPlainObject(given)) problems.push(...contradictions(given));
  if (!value || problems.length > 0) throw new ValidationError("The Proxmox configuration", problems);
  return value;
}

export function settingsOf(options: ProxmoxOptions): Settings {
  return {
    name: options.name ?? "proxmox",
    vmids: options.vmids,
    pool: options.pool,
    labels: options.labels ?? {},
    concurrency: options.concurrency ?? 8,
    clonesPerStorage: options.clonesPerStorage ?? 1,
    shutdownMs: parseDuration(options.shutdownTimeout ?? "3m"),
    forceStop: options.forceStop ?? false,
    waitMs: parseDuration(options.waitTimeout ?? "5m"),
    isRoot: options.username === "root@pam",
  };
}
