import * as z from "zod/mini";
import { durationSchema, fields, parse } from "../../base/schema.js";
import { type Duration, parseDuration, readDuration } from "../../base/units.js";
import { isHostName, readDestination } from "../../ssh/destination.js";
import { type SshOptions, sshOptionsSchema } from "../../ssh/options.js";

/** One hypervisor. */
export interface LibvirtHost {
  /** `qemu+ssh://[user@]host[:port]/system` or `qemu:///system`, with `?socket=/path` if the socket is elsewhere. */
  uri: string;
  /** Its name in the cluster. By default the URI's host, or `"localhost"`. */
  name?: string;
  labels?: Record<string, string>;
  /** SSH settings over the driver's. */
  ssh?: SshOptions;
  /** Where other hosts send a migrating guest. By default the name that the host's own libvirt gives. */
  migrationAddress?: string;
}

/** The settings of the libvirt driver. All of it is plain JSON. */
export interface LibvirtOptions {
  hosts: (string | LibvirtHost)[];
  ssh?: SshOptions;
  /** The driver's name in the cluster. Default `"libvirt"`. */
  name?: string;
  /** The storage pool for images, and for VMs that declare no `storage`. Default `"default"`. */
  pool?: string;
  /** Whether VMs keep a log of their serial console in their pool. By default they do, except on hosts with SELinux. */
  bootLog?: boolean;
  /** How long a host may be silent before it counts as unreachable. Default `"10s"`. */
  timeout?: Duration;
  shutdown?: {
    /** How long a guest has to power itself off. Default `"2m"`. */
    timeout?: Duration;
    /** Whether to cut its power after that. By default the step fails and the guest runs on. */
    force?: boolean;
  };
  migration?: {
    /** Encrypts memory and disks between the hosts, with the certificates that their `qemu.conf` names. */
    tls?: boolean;
    /** Migrates although libvirt does not know the shared file system to be coherent. */
    unsafe?: boolean;
    /** The most that one migration may send, in MiB a second. */
    bandwidth?: number;
  };
}

/** Where a daemon listens. */
export interface Endpoint {
  /** The SSH destination, unless the daemon is on this machine. */
  destination?: string;
  hostName: string;
  socket?: string;
}

export interface HostSettings extends Endpoint {
  name: string;
  labels: Record<string, string>;
  ssh: SshOptions;
  migrationAddress: string | undefined;
  timeoutMs: number;
}

export interface Settings {
  name: string;
  hosts: HostSettings[];
  pool: string;
  bootLog: boolean | undefined;
  shutdown: { timeoutMs: number; force: boolean };
  migration: NonNullable<LibvirtOptions["migration"]>;
}

function readUri(uri: string): Endpoint | undefined {
  const [, transport, authority, query] = /^qemu(\+ssh|\+unix)?:\/\/([^/]*)\/system(?:\?(.*))?$/.exec(uri) ?? [];
  const parameters = new URLSearchParams(query);
  const socket = parameters.get("socket") ?? undefined;
  if (authority === undefined || [...parameters.keys()].some((key) => key !== "socket")) return undefined;
  if (socket !== undefined && !/^\/\P{Cc}+$/u.test(socket)) return undefined;
  if (transport !== "+ssh") return authority === "" ? { hostName: "localhost", socket } : undefined;
  const hostName = readDestination(authority)?.host;
  return hostName === undefined ? undefined : { destination: authority, hostName, socket };
}

const URI_FORM =
  'Expected "qemu+ssh://[user@]host[:port]/system" or "qemu:///system". The only parameter is ?socket=/path; keys and host keys go in ssh.';

const word = z.string().check(z.minLength(1), z.regex(/^\P{Cc}*$/u, { error: "It cannot hold control characters." }));
const uri = z.string().check(z.refine((text) => readUri(text) !== undefined, { error: URI_FORM }));
const flag = z.optional(z.boolean());
const isNotZero = (text: string): boolean => {
  const reading = readDuration(text);
  return "error" in reading || reading.value > 0;
};

const hostSchema = fields({
  uri,
  name: z.optional(word),
  labels: z.optional(z.record(z.string(), z.string())),
  ssh: z.optional(sshOptionsSchema),
  migrationAddress: z.optional(z.string().check(z.refine(isHostName, { error: "Expected a host name or address." }))),
});

const spelledOut = (host: string | LibvirtHost): LibvirtHost => (typeof host === "string" ? { uri: host } : host);

const hasNoRepeats = z.superRefine<(string | LibvirtHost)[]>((hosts, context) => {
  const [names, uris] = [new Set<string>(), new Set<string>()];
  for (const [index, host] of hosts.map(spelledOut).entries()) {
    const name = host.name ?? readUri(host.uri)?.hostName;
    if (name === undefined) continue;
    const report = (message: string): void => context.addIssue({ code: "custom", path: [index], message });
    if (uris.has(host.uri)) report("This host is listed twice. Remove one.");
    else if (names.has(name)) report(`Another host is already called "${name}". Give one of them a name.`);
    names.add(name);
    uris.add(host.uri);
  }
});

const optionsSchema: z.ZodMiniType<LibvirtOptions> = fields({
  hosts: z.array(z.union([uri, hostSchema], { error: URI_FORM })).check(z.minLength(1), hasNoRepeats),
  ssh: z.optional(sshOptionsSchema),
  name: z.optional(word),
  pool: z.optional(word),
  bootLog: flag,
  timeout: z.optional(durationSchema.check(z.refine(isNotZero, { error: "Expected more than no time at all." }))),
  shutdown: z.optional(fields({ timeout: z.optional(durationSchema), force: flag })),
  migration: z.optional(fields({ tls: flag, unsafe: flag, bandwidth: z.optional(z.int().check(z.minimum(1))) })),
});

/** Checks the options, with all their faults at once, and fills in the defaults. */
export function readOptions(input: LibvirtOptions): Settings {
  const options = parse(optionsSchema, input, "The libvirt configuration");
  const timeoutMs = parseDuration(options.timeout ?? "10s");
  const patience = { connectTimeout: `${timeoutMs}ms`, keepaliveInterval: `${Math.ceil(timeoutMs / 5)}ms` };
  const hosts = options.hosts.map(spelledOut).map(({ uri, name, labels = {}, ssh, migrationAddress }) => {
    const endpoint = readUri(uri) as Endpoint;
    const merged = { ...patience, keepaliveCount: 4, ...options.ssh, ...ssh };
    return { ...endpoint, name: name ?? endpoint.hostName, labels, ssh: merged, migrationAddress, timeoutMs };
  });
  return {
    name: options.name ?? "libvirt",
    hosts,
    pool: options.pool ?? "default",
    bootLog: options.bootLog,
    shutdown: { timeoutMs: parseDuration(options.shutdown?.timeout ?? "2m"), force: options.shutdown?.force ?? false },
    migration: options.migration ?? {},
  };
}
