import { resolveSettings } from "../../../src/ssh/config/resolve.js";
import { readDestination } from "../../../src/ssh/destination.js";
import type { Kit } from "./kit.js";

/** Settings as `ssh -G` prints them, with repeats joined by `|`. */
export type Resolved = Record<string, string | undefined>;

/** `config` and `files` may say `@/` for the test's folder. */
export interface ConfigCase {
  claim: string;
  config: string;
  files?: Record<string, string>;
  expected: Record<string, Resolved>;
}

export function writeCase(kit: Kit, { config, files = {} }: Pick<ConfigCase, "config" | "files">): string {
  const placed = (text: string): string => text.replaceAll("@/", `${kit.folder}/`);
  for (const [name, text] of Object.entries(files)) kit.write(name, placed(text));
  return kit.write("config", placed(config));
}

export async function resolveWithDrover(destination: string, configFile: string | undefined): Promise<Resolved> {
  const settings = await resolveSettings(readDestination(destination)!, configFile, new AbortController().signal);
  const identities = settings.all("identityfile").map(({ words }) => words[0]);
  return {
    hostname: settings.hostName,
    port: String(settings.port),
    user: settings.user,
    identityfile: identities.join("|") || undefined,
    identitiesonly: settings.choice("identitiesonly") ?? "no",
    proxyjump: settings.given("proxyjump")?.words[0],
    proxycommand: settings.given("proxycommand")?.raw,
    hostkeyalias: settings.choice("hostkeyalias"),
  };
}

const PLAIN = "Host db\nHostName db.internal\nPort 2222\nUser ops\nIdentityFile /keys/db\nProxyJump gate\n";
const DB = { db: { hostname: "db.internal", port: "2222", user: "ops", identityfile: "/keys/db", proxyjump: "gate" } };

const SPELLINGS: Record<string, string> = {
  "CRLF line ends": PLAIN.replaceAll("\n", "\r\n"),
  "no last line end": PLAIN.trim(),
  "upper-case keywords": PLAIN.replace(/^\w+/gm, (keyword) => keyword.toUpperCase()),
  "lower-case keywords": PLAIN.toLowerCase(),
  "an equals sign": PLAIN.replaceAll(" ", "="),
  "a spaced equals sign": PLAIN.replaceAll(" ", " = "),
  "tabs, indents and trailing space": PLAIN.replaceAll(" ", "\t").replace(/^.+$/gm, " \t$& \t"),
  "double quotes": PLAIN.replace(/ (?!gate)(.*)/g, ' "$1"'),
  "single quotes": PLAIN.replace(/ (?!gate)(.*)/g, " '$1'"),
  "comments and empty lines": `# Port 1\n\n${PLAIN.replaceAll("\n", " # a note\n\n  #User nobody\n")}`,
};

export const CONFIG_CASES: ConfigCase[] = [
  ...Object.entries(SPELLINGS).map(([how, config]) => ({ claim: `is read with ${how}`, config, expected: DB })),
  {
    claim: "keeps the first value, gathers identity files, and yields to the destination",
    config:
      "Port 10\nHost a\nPort 20\nUser one\nIdentityFile /k/1\nHost *\nUser two\nIdentityFile /k/2\nIdentityFile /k/1\nIdentitiesOnly YES",
    expected: {
      a: { port: "10", user: "one", identityfile: "/k/1|/k/2", identitiesonly: "yes" },
      "me@a:30": { port: "30", user: "me" },
      b: { user: "two", identityfile: "/k/2|/k/1" },
    },
  },
  {
    claim: "matches Host by wildcard and negation, minding letter case",
    config: "Host web-? *.lan !secret.lan\nPort 1\nHost !a\nPort 2\nHost Big\nPort 3\nHost x,y\nPort 4",
    expected: {
      "web-1": { port: "1" },
      "web-10": { port: "22" },
      "a.lan": { port: "1" },
      "secret.lan": { port: "22" },
      Big: { port: "3", hostname: "big" },
      big: { port: "22" },
      x: { port: "22" },
    },
  },
  {
    claim: "fills %h into HostName, and takes an IPv6 address",
    config: "Host six\nHostName ::1\nHost *\nHostName %h.Example.Test",
    expected: { a: { hostname: "a.example.test" }, six: { hostname: "::1" } },
  },
  {
    claim: "keeps spaces and hashes inside a value",
    config: `IdentityFile "/my keys/a #1"\nIdentityFile /my\\ keys/b#2\nProxyCommand nc -X "a b" %h %p # kept`,
    expected: { a: { identityfile: "/my keys/a #1|/my keys/b#2", proxycommand: 'nc -X "a b" %h %p # kept' } },
  },
  {
    claim: "lets the first of ProxyJump and ProxyCommand win, even as none",
    config:
      "Host a\nProxyCommand one\nHost b\nProxyJump none\nHost c\nProxyCommand none\nHost *\nProxyJump u@j:2,k\nHost * !b\nProxyCommand two",
    expected: {
      a: { proxycommand: "one", proxyjump: undefined },
      b: { proxycommand: undefined, proxyjump: undefined },
      c: { proxycommand: undefined, proxyjump: undefined },
      d: { proxycommand: undefined, proxyjump: "u@j:2,k" },
    },
  },
  {
    claim: "includes globs in order, only from an active block, and comes back to that block",
    config: "Host a\nInclude @/d/*.conf @/missing @/e/[0-9]x\nUser after\nHost b\nInclude @/never",
    files: {
      "d/2.conf": "Port 2\nHost other\nUser other",
      "d/1.conf": "Include @/nested",
      "d/.0.conf": "Port 9",
      "e/7x": "HostKeyAlias seven",
      nested: "Port 1",
      never: "Host *\nHostName never",
    },
    expected: { a: { port: "1", user: "after", hostname: "a", hostkeyalias: "seven" }, other: { port: "22" } },
  },
  {
    claim: "matches on host, originalhost and user, with lists and negation",
    config:
      "Host a\nHostName real.lan\nUser ops\nMatch host *.LAN,!x.lan user ops\nPort 1\nMatch originalhost b !user root\nPort 2\nMatch Host=c\nPort 3\nMatch all\nPort 4",
    expected: {
      a: { port: "1" },
      "ops@x.lan": { port: "4" },
      "ops@b": { port: "2" },
      "root@b": { port: "4" },
      c: { port: "3" },
    },
  },
  {
    claim: "runs Match exec with its tokens",
    config: `Host a\nHostName real\nPort 7\nMatch exec "test %n/%h/%p/%r = a/real/7/me"\nHostKeyAlias hit\nMatch !exec false localuser *\nHostKeyAlias miss`,
    expected: { "me@a": { hostkeyalias: "hit" }, "me@b": { hostkeyalias: "miss" } },
  },
  {
    claim: "reads again even for a Match final that an inactive block includes",
    config: "Host real\nPort 1\nInclude @/final\nHost a\nHostName real",
    files: { final: "Match final host other" },
    expected: { a: { port: "1" } },
  },
  {
    claim: "reads again for Match final, with Host matched against the real name",
    config: "Match final host real\nPort 1\nHost real\nUser second\nHost a\nHostName real",
    expected: { a: { port: "1", user: "second" }, b: { port: "22" } },
  },
];
