import { spawnSync } from "node:child_process";
import { createHmac } from "node:crypto";
import { readFileSync, rmSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { KEYWORDS } from "../../../src/ssh/config/keywords.js";
import { acquireConnection } from "../../../src/ssh/connection.js";
import { logIn } from "../../ssh/behaviour/connections.js";
import { makeKey } from "../../ssh/support/keys.js";
import { type Host, useKit } from "../../ssh/support/kit.js";
import { labWorld } from "./lab.js";

const kit = useKit(labWorld("ssh2"));

const own = {
  ed25519: makeKey(),
  ecdsa: makeKey("ecdsa"),
  rsa: makeKey("rsa"),
  short: makeKey("rsa", undefined, 1024),
};
const foreign = { ed25519: makeKey(), ecdsa: makeKey("ecdsa"), rsa: makeKey("rsa") };

const SERVERS = {
  plain: { hostKeys: [own.ed25519] },
  several: { hostKeys: [own.ed25519, own.ecdsa, own.rsa] },
  "no Ed25519": { hostKeys: [own.ecdsa, own.rsa], authorized: [makeKey("rsa")] },
  "short RSA": { hostKeys: [own.short] },
  "SHA-1": { hostKeys: [own.rsa], extra: ["HostKeyAlgorithms ssh-rsa"] },
  legacy: { hostKeys: [own.ed25519], extra: ["Ciphers aes128-cbc", "MACs hmac-md5,hmac-sha2-256"] },
};

/** `@/` is the test's folder, and NAME and KEY are the server's name on record and its first key. */
const SETTINGS: Record<string, string[]> = {
  StrictHostKeyChecking: ["yes", "no", "accept-new", "accept-new", "ask", "off"],
  HostKeyAlgorithms: [
    ...["+ssh-rsa", "^ssh-rsa", "-ssh-ed25519", "-ssh-ed25519*", "-*,!rsa-sha2-256", "rsa-sha2-512,ssh-ed25519"],
    ...["ecdsa-*", "ssh-ed25519-cert-v01@openssh.com", "^rsa-sha2-256", "*", "SSH-ED25519"],
  ],
  RequiredRSASize: ["1024", "2048", "3072", "many"],
  Ciphers: ["+aes128-cbc", "-aes*", "aes256-ctr", "^aes128-cbc", "*", "-*"],
  MACs: ["+hmac-md5", "-hmac-sha2*", "umac-64@openssh.com", "hmac-sha2-256"],
  KexAlgorithms: ["-curve25519*", "ecdh-sha2-nistp256", "curve25519-sha256", "+diffie-hellman-group14-sha1"],
  UserKnownHostsFile: ["none", "/dev/null", "@/global @/known", "@/absent", "none @/known", "@/%n"],
  GlobalKnownHostsFile: ["@/global", "@/global", "none", "@/%n"],
  RevokedHostKeys: ["@/revoked", "@/revoked", "@/absent", "@/garbled", "none"],
  KnownHostsCommand: ["none", "/bin/false", "/bin/cat @/global", "/bin/echo NAME KEY"],
  HostKeyAlias: ["alias", "ALIAS"],
  HostName: ["NUMBER"],
  CheckHostIP: ["yes", "no"],
  HashKnownHosts: ["yes"],
  PubkeyAcceptedAlgorithms: ["-ssh-ed25519", "rsa-sha2-256", "+ssh-rsa"],
  PubkeyAcceptedKeyTypes: ["ssh-ed25519"],
  DSAAuthentication: ["no"],
  RekeyLimit: ["1G 1h", "default none", "often"],
  NoHostAuthenticationForLocalhost: ["yes"],
  IgnoreUnknown: ["Revoked*"],
  RevokedHostKey: ["@/revoked"],
  Host: ["box", "other"],
};
const setting = fc.oneof(
  ...Object.entries(SETTINGS).map(([keyword, values]) => ({
    arbitrary: fc.constantFrom(...values).map((value) => `${keyword} ${value}`),
    weight: keyword === "StrictHostKeyChecking" || keyword === "HostKeyAlgorithms" ? 6 : 1,
  })),
);

const keys = { ...own, ...Object.fromEntries(Object.entries(foreign).map(([type, key]) => [`other ${type}`, key])) };
const keyName = fc.oneof(fc.constant("first"), fc.constantFrom(...Object.keys(keys)));
const entry = fc.record({
  marker: fc.constantFrom(...Array(9).fill(""), "@revoked ", "@cert-authority ", "#"),
  hosts: fc.constantFrom("NAME", "NAME", "NAME", "HASHED", "ADDRESS", "*", "alias", "*,!NAME", "other,NAME"),
  key: keyName,
  flaw: fc.constantFrom(...Array(8).fill("none"), "stray mark", "signature's name"),
});
const scenario = fc.record({
  server: fc.constantFrom(...Object.keys(SERVERS), "several", "several", "no Ed25519"),
  // Most scenarios start from a host that would be accepted, so that the rest of them decides.
  start: fc.constantFrom("new", "new", "first key on record", "last key on record", "nothing"),
  settings: fc.array(setting, { maxLength: 3 }),
  known: fc.array(entry, { maxLength: 2 }),
  global: fc.array(entry, { maxLength: 2 }),
  revoked: keyName,
});
type Scenario = typeof scenario extends fc.Arbitrary<infer Value> ? Value : never;

/** Writes the files afresh, since either client may have recorded a key. */
function lay(
  { server: kind, start, settings, known, global, revoked }: Scenario,
  { server, hostKey, recordName, via }: Host,
): string {
  const textOf = (name: string): string => (name === "first" ? hostKey : keys[name as keyof typeof keys]).publicKey;
  const salt = Buffer.alloc(20, 7);
  const fills: Record<string, string> = {
    "@/": `${kit.folder}/`,
    NAME: recordName,
    KEY: hostKey.publicKey,
    ADDRESS: server.host,
    NUMBER: String(server.host.split(".").reduce((sum, part) => sum * 256 + Number(part), 0)),
    HASHED: `|1|${salt.toString("base64")}|${createHmac("sha1", salt).update(recordName).digest("base64")}`,
  };
  const fill = (text: string): string => text.replace(/@\/|\b(NAME|KEY|ADDRESS|NUMBER|HASHED)\b/g, (it) => fills[it]!);
  const lines = (entries: Scenario["known"]): string =>
    entries
      .map(({ marker, hosts, key, flaw }) => {
        const [from, to] =
          flaw === "stray mark" ? [" AAAA", " AA!AA"] : flaw === "none" ? ["", ""] : ["ssh-rsa", "rsa-sha2-256"];
        return `${marker}${fill(hosts)} ${textOf(key).replace(from, to)}\n`;
      })
      .join("");
  const onRecord = SERVERS[kind as keyof typeof SERVERS].hostKeys.at(start.startsWith("last") ? -1 : 0)!.publicKey;
  kit.write("known", lines(known) + (start.endsWith("on record") ? `${recordName} ${onRecord}\n` : ""));
  for (const name of ["global", "box"]) kit.write(name, lines(global));
  rmSync(`${kit.folder}/absent`, { force: true });
  kit.write("revoked", `${textOf(revoked)}\n`);
  kit.write("garbled", "not a key\n");
  const rest = [
    ...["Host *", `HostName ${server.host}`, `Port ${server.port}`, `User ${server.user}`, `IdentityFile @/${via}.key`],
    ...[
      "IdentityAgent none",
      "UserKnownHostsFile @/known",
      "GlobalKnownHostsFile none",
      "BatchMode yes",
      "UpdateHostKeys no",
    ],
  ];
  return kit.write(
    "config",
    fill([...settings, ...rest, start === "new" ? "StrictHostKeyChecking accept-new\n" : ""].join("\n")),
  );
}

/** The refusals that the manual lists, of hosts that `ssh` may accept. */
const STRICTER = /KnownHostsCommand|@cert-authority|is revoked|has changed|no matching C->S MAC/;

describe("the default transport, beside ssh,", () => {
  it("accepts no host that ssh refuses, and refuses others only for a stated reason", async () => {
    const hosts = new Map<string, Host>();
    for (const [name, spec] of Object.entries(SERVERS))
      hosts.set(name, await kit.bastion({ ...spec, name: `s${hosts.size}` }));
    const tally = { accepted: 0, refused: 0, stricter: 0 };
    const property = fc.asyncProperty(scenario, async (it) => {
      const host = hosts.get(it.server)!;
      const ssh = spawnSync("ssh", ["-F", lay(it, host), "box", "true"], { encoding: "utf8" });
      const refusal = await acquireConnection("box", { configFile: lay(it, host) }).then(
        (connection) => connection.release().then(() => undefined),
        (error: Error) => error.message,
      );
      if (ssh.status !== 0) expect(refusal, ssh.stderr).toBeDefined();
      else if (refusal) expect(refusal).toMatch(STRICTER);
      tally[ssh.status !== 0 ? "refused" : refusal ? "stricter" : "accepted"]++;
    });
    const numRuns = Number(process.env.DROVER_RUNS ?? 400);
    await fc.assert(property, { numRuns, seed: Number(process.env.DROVER_SEED ?? 1) });
    if (process.env.DROVER_RUNS) console.log(tally);
    expect(Math.min(tally.accepted, tally.refused)).toBeGreaterThan(numRuns / 8);
    expect(tally.stricter).toBeLessThan(tally.accepted / 3);
  }, 1_200_000);

  it("knows every keyword that ssh prints", () => {
    const printed = spawnSync("ssh", ["-G", "-T", "-F", "/dev/null", "box"], { encoding: "utf8" }).stdout;
    const keywords = printed.toLowerCase().match(/^\w+/gm) ?? [];
    expect(keywords.length).toBeGreaterThan(50);
    expect(keywords.filter((keyword) => !KEYWORDS.has(keyword))).toEqual([]);
  });

  it.each(["64K", "default 1"])("changes its session keys under RekeyLimit %s", async (limit) => {
    const { via, ssh } = await kit.bastion({ config: [`RekeyLimit ${limit}`] });
    const exchanges = (): number =>
      readFileSync(`${kit.folder}/${via}/log`, "utf8").split("SSH2_MSG_NEWKEYS received").length - 1;
    const connection = await acquireConnection(via, ssh);
    kit.defer(() => connection.release());
    const zeros = await connection.exec(["head", "-c", "8000000", "/dev/zero"]);
    expect(Buffer.concat(await zeros.toArray())).toHaveLength(8_000_000);
    await expect.poll(exchanges, { timeout: 60_000 }).toBeGreaterThan(1);
    expect(await logIn(via, ssh)).toBe("in\n");
  });

  it("takes a SHA-1 host only where that is asked for, and says how", async () => {
    const { via, ssh } = await kit.bastion(SERVERS["SHA-1"]);
    await expect(logIn(via, ssh)).rejects.toThrow("HostKeyAlgorithms +ssh-rsa");
    kit.configure("HostKeyAlgorithms +ssh-rsa");
    expect(await logIn(via, ssh)).toBe("in\n");
  });
});
