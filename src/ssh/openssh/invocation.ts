import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { parseDuration } from "../../base/units.js";
import type { Destination } from "../destination.js";
import { expandHome, readNamedFile, systemSshFile, userSshFile } from "../files.js";
import { DEFAULT_CONNECT_TIMEOUT_MS, DEFAULT_KEEPALIVE_INTERVAL_MS, isKeyText, type SshOptions } from "../options.js";
import { algorithmsFor, type Pin, pinsByName, pinsFor } from "../trust/keys.js";
import { PIN_MISMATCH } from "./log.js";

/** How to run `ssh` for one destination. */
export interface Invocation {
  args: string[];
  env: NodeJS.ProcessEnv;
}

/** The copy of the option `configFile`, inside the private folder. */
export const CONFIG_COPY = "copied-config";

// Secrets reach ssh through its environment, so they are neither on a command line nor on disk.
const ASKPASS = `#!/bin/sh
case $1 in
  *'(yes/no'*) echo no ;;
  'Enter passphrase'*) printf '%s\\n' "$DROVER_SSH_PASSPHRASE" ;;
  *assword*) printf '%s\\n' "$DROVER_SSH_PASSWORD" ;;
  *) exit 1 ;;
esac
`;

// A key that is not pinned is declared revoked, so that no entry in known_hosts can vouch for it.
const CHECK_PIN = `[ "$1" = HOSTNAME ] || exit 0
fingerprint=$2 key="$3 $4"
shift 4
for pin; do [ "$pin" != "$fingerprint" ] || { echo "* $key"; exit 0; }; done
echo '${PIN_MISMATCH}' >&2
echo "@revoked * $key"
`;

const quoted = (text: string): string => `"${text.replace(/["\\]/g, "\\$&")}"`;
const pathValue = (path: string): string => quoted(resolve(expandHome(path)).replaceAll("%", "%%"));
const seconds = (ms: number): number => Math.ceil(ms / 1000);

function pinLines(pins: Pin[], folder: string): string[] {
  if (pins.length === 0) return [];
  const fingerprints = pins.map(({ fingerprint }) => fingerprint).join(" ");
  const types = pins.flatMap(({ type }) => (type ? algorithmsFor(type) : []));
  return [
    `KnownHostsCommand /bin/sh ${pathValue(join(folder, "check-pin"))} %I %f %t %K ${fingerprints}`,
    `HostKeyAlgorithms ${pins.every(({ type }) => type) ? types.join(",") : "-*-cert-*"}`,
    "StrictHostKeyChecking yes",
    "UpdateHostKeys no",
    "VerifyHostKeyDNS no",
    "NoHostAuthenticationForLocalhost no",
  ];
}

function optionLines(options: SshOptions, keyFiles: string[]): (string | false)[] {
  const { agent, knownHostsFile, acceptNewHostKeys, connectTimeout, keepaliveInterval, keepaliveCount } = options;
  return [
    ...keyFiles.map((file) => `IdentityFile ${pathValue(file)}`),
    agent !== undefined && `IdentityAgent ${agent === false ? "none" : pathValue(agent)}`,
    knownHostsFile !== undefined && `UserKnownHostsFile ${pathValue(knownHostsFile)}`,
    acceptNewHostKeys !== undefined && `StrictHostKeyChecking ${acceptNewHostKeys ? "accept-new" : "yes"}`,
    connectTimeout !== undefined && `ConnectTimeout ${seconds(parseDuration(connectTimeout))}`,
    keepaliveInterval !== undefined && `ServerAliveInterval ${seconds(parseDuration(keepaliveInterval))}`,
    keepaliveCount !== undefined && `ServerAliveCountMax ${keepaliveCount}`,
  ];
}

/** The connection is Drover's alone, and does nothing that the user's interactive sessions are set up to do. */
const OWN_LINES = [
  "LogLevel DEBUG1",
  "FingerprintHash sha256",
  "ControlMaster no",
  "ControlPath none",
  "ControlPersist no",
  "ClearAllForwardings yes",
  "PermitLocalCommand no",
  "RemoteCommand none",
  "RequestTTY no",
  "Tunnel no",
  "NumberOfPasswordPrompts 1",
  "PasswordAuthentication no",
  "KbdInteractiveAuthentication no",
];

/**
 * Writes what `ssh` needs into a private folder. The options go into a configuration file that ends by including the
 * user's, because `ssh` hands its `-F` on to jump hosts, and not its `-o`.
 */
export async function prepareInvocation(
  destination: Destination,
  options: SshOptions,
  folder: string,
): Promise<Invocation> {
  const write = async (name: string, text: string, mode = 0o600): Promise<string> => {
    await writeFile(join(folder, name), text, { mode });
    return join(folder, name);
  };
  const { configFile, password, passphrase, hostKey } = options;
  const keyFiles: string[] = [];
  for (const [index, key] of (options.keys ?? []).entries()) {
    if (!isKeyText(key)) await readNamedFile(expandHome(key), `keys[${index}]`);
    keyFiles.push(isKeyText(key) ? await write(`key-${index}`, `${key.replace(/\r\n/g, "\n").trim()}\n`) : key);
  }
  // A copy, because Include is stricter about a file's owner and mode than -F is.
  const included = configFile
    ? [await write(CONFIG_COPY, await readNamedFile(expandHome(configFile), "configFile"))]
    : configFile === false
      ? []
      : [userSshFile("config"), systemSshFile("ssh_config")];
  const asks = password !== undefined || passphrase !== undefined;
  if (hostKey) await write("check-pin", CHECK_PIN);

  const lines = [
    ...[...pinsByName(hostKey)].flatMap(([name, pins]) => [`Match originalhost ${name}`, ...pinLines(pins, folder)]),
    "Host *",
    ...OWN_LINES,
    `BatchMode ${asks ? "no" : "yes"}`,
    ...optionLines(options, keyFiles),
    ...included.map((file) => `Include ${quoted(file)}`),
    `ConnectTimeout ${seconds(DEFAULT_CONNECT_TIMEOUT_MS)}`,
    `ServerAliveInterval ${seconds(DEFAULT_KEEPALIVE_INTERVAL_MS)}`,
  ];
  const forDestination = [
    ...pinLines(pinsFor(hostKey, destination.host, true), folder),
    ...(password === undefined ? [] : ["PasswordAuthentication yes", "KbdInteractiveAuthentication yes"]),
  ];
  const user = destination.user ?? options.user;
  const args = [
    ...["-F", await write("config", `${lines.filter(Boolean).join("\n")}\n`)],
    ...forDestination.flatMap((line) => ["-o", line]),
    ...(user === undefined ? [] : ["-l", user]),
    ...(destination.port === undefined ? [] : ["-p", String(destination.port)]),
    ...["--", destination.host],
  ];
  if (!asks) return { args, env: process.env };
  const secrets = { DROVER_SSH_PASSWORD: password, DROVER_SSH_PASSPHRASE: passphrase };
  const askpass = { SSH_ASKPASS: await write("askpass", ASKPASS, 0o700), SSH_ASKPASS_REQUIRE: "force" };
  return { args, env: { ...process.env, ...secrets, ...askpass } };
}
