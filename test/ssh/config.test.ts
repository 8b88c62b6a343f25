import { chmodSync, existsSync } from "node:fs";
import { describe, expect, it, vi } from "vitest";
import { resolveRoute } from "../../src/ssh/config/route.js";
import { readDestination, readTarget } from "../../src/ssh/destination.js";
import type { SshOptions } from "../../src/ssh/options.js";
import { failureOf } from "./support/clients.js";
import { CONFIG_CASES, resolveWithDrover, writeCase } from "./support/config-cases.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

const kit = useKit(inProcess);

const routeOf = (host: string, config: string, options: SshOptions = {}) =>
  resolveRoute({ host }, { configFile: writeCase(kit, { config }), ...options }, new AbortController().signal);

describe("ssh_config", () => {
  it.each(CONFIG_CASES)("$claim", async (example) => {
    const file = writeCase(kit, example);
    for (const [destination, expected] of Object.entries(example.expected)) {
      expect(await resolveWithDrover(destination, file), destination).toMatchObject(expected);
    }
  });

  const text = "Host a\nPort 2222\n";
  it.each([
    ["a byte-order mark", Buffer.from(`\ufeff${text}`)],
    ["UTF-16", Buffer.from(`\ufeff${text}`, "utf16le")],
    ["big-endian UTF-16", Buffer.from(`\ufeff${text}`, "utf16le").swap16()],
    ["lone carriage returns", Buffer.from(text.replaceAll("\n", "\r"))],
    ["mixed line ends and lines of spaces", Buffer.from("Host a\r\n \t\nUser me\rPort 2222\n\n\n")],
    ["a comment in other scripts", Buffer.from(`# \u670d\u52a1\u5668 \u{1f680}\n${text}`)],
    ["a Latin-1 comment", Buffer.from(`# caf\u00e9\n${text}`, "latin1")],
    ["a keyword under IgnoreUnknown", Buffer.from(`IgnoreUnknown Odd*\nOddity yes\n${text}`)],
    ["keywords of other versions", Buffer.from(`UseKeychain yes\n${text}`)],
  ])("is read when saved with %s", async (_how, bytes) => {
    const file = kit.write("config", bytes);
    expect([await resolveWithDrover("a", file), await resolveWithDrover("b", file)]).toMatchObject([
      { port: "2222" },
      { port: "22" },
    ]);
  });

  it("is found in ~/.ssh, with Include relative to that folder or to ~", async () => {
    kit.write(".ssh/config", "Include conf.d/* ~/more");
    kit.write(".ssh/conf.d/work", "Port 2222");
    kit.write("more", "User ops");
    expect(await resolveWithDrover("a", undefined)).toMatchObject({ port: "2222", user: "ops" });
  });

  it("is refused when anyone can write to it", async () => {
    chmodSync(kit.write(".ssh/config", "Port 2222"), 0o666);
    expect((await failureOf(resolveWithDrover("a", undefined))).message).toContain("Other users can change");
  });

  it("has every bad line reported with its place", async () => {
    const lines = [
      "Port 99999",
      "User",
      'HostName "a',
      "Port\u00a022",
      "IdentityFile /my keys/a",
      "HostName \u201ca\u201d",
    ];
    const error = await failureOf(routeOf("a", lines.join("\n")));
    expect(error).toMatchObject({ problems: lines.map((_, index) => ({ path: `${kit.folder}/config:${index + 1}` })) });
  });

  it.each([
    ["Include @/config", "invalid-input", "nested too deeply"],
    ["ProxyJump gate", "invalid-input", "in a circle through gate"],
    ["Host a\nProxyJump -oops", "invalid-input", "ProxyJump takes"],
    ["Match host", "invalid-input", "needs a value"],
    ["Match exec %z", "invalid-input", "%z is not a token"],
    ["Match version 10", "unsupported", 'transport: "openssh"'],
    ["CanonicalizeHostname yes\nCanonicalDomains lan", "unsupported", 'transport: "openssh"'],
    ["CanonicalizeHostname yes\nCanonicalizePermittedCNAMEs *:*", "unsupported", 'transport: "openssh"'],
    ["Host b\nStrictHostKeyCheking yes", "invalid-input", "stricthostkeycheking is not known"],
    ['RefuseConnection "use gate"', "invalid-input", "use gate"],
    ["ProxyCommand x\nProxyUseFdpass yes", "unsupported", 'transport: "openssh"'],
  ])("%j is refused", async (config, code, words) => {
    expect(await failureOf(routeOf("a", config))).toMatchObject({ code, message: expect.stringContaining(words) });
  });

  it("runs no command after a criterion has failed, and ends one that hangs", async () => {
    await routeOf("a", 'Match host b exec "touch @/ran"');
    expect(existsSync(`${kit.folder}/ran`)).toBe(false);
    const error = await failureOf(routeOf("a", 'Match exec "sleep 600"', { connectTimeout: "100ms" }));
    expect(error.message).toContain("Match exec");
  });

  it("does not bypass a ProxyCommand that follows ProxyJump none", async () => {
    const file = kit.write("config", "ProxyJump none\nProxyCommand two");
    expect((await resolveWithDrover("a", file)).proxycommand).toBe("two");
  });

  it("matches tags and local networks", async () => {
    const config =
      "Host a\nTag prod\nMatch localnetwork 198.51.100.0/24\nPort 1\nMatch tagged prod localnetwork 127.0.0.0/8\nPort 2";
    expect((await routeOf("a", config))[0].settings.port).toBe(2);
    expect((await routeOf("b", config))[0].settings.port).toBe(22);
  });

  it("fills the home folder, tokens and variables into paths", async () => {
    vi.stubEnv("TEAM", "100%");
    const [{ settings }] = await routeOf("a", `HostName real\nUser me\nIdentityFile ~/\${TEAM}/%r@%h-%n-%p%%`);
    const directive = settings.get("identityfile")!;
    expect(settings.expandPath(directive.words[0]!, directive)).toBe(`${kit.folder}/100%/me@real-a-22%`);
  });
});

describe("a route", () => {
  it("follows the first jump's own ProxyJump and not a later one's, and keeps `user` for the destination", async () => {
    const config = "Host z\nProxyJump u@b:2,ssh://c\nHost b\nProxyJump a\nHost c\nProxyJump ignored\nHost *\nUser any";
    expect((await routeOf("z", config, { user: "me" })).map(({ label }) => label)).toEqual([
      "a (any@a:22, a jump host on the way to z)",
      "b (u@b:2, a jump host on the way to z)",
      "c (any@c:22, a jump host on the way to z)",
      "z (me@z:22)",
    ]);
  });

  it("takes its timings from the options, then the file, then the defaults", async () => {
    const config = "Host a\nConnectTimeout 1m5\nServerAliveInterval 7\nServerAliveCountMax 9";
    const timings = async (host: string, options?: SshOptions): Promise<number[]> => {
      const [hop] = await routeOf(host, config, options);
      return [hop.timeoutMs, hop.keepaliveIntervalMs, hop.keepaliveCount];
    };
    expect(await timings("a", { connectTimeout: "30s", keepaliveInterval: "2s", keepaliveCount: 1 })).toEqual([
      30_000, 2000, 1,
    ]);
    expect(await timings("a")).toEqual([65_000, 7000, 9]);
    expect(await timings("b")).toEqual([20_000, 10_000, 3]);
  });
});

describe("addresses", () => {
  it.each([
    ["gate", { host: "gate" }],
    ["me@corp.test@gate:2222", { user: "me@corp.test", host: "gate", port: 2222 }],
    ["ssh://me@[::1]:2222/", { user: "me", host: "::1", port: 2222 }],
    ["fe80::1", { host: "fe80::1" }],
    ...["", "gate:0", "gate:65536", "gate:", "@gate", "me:secret@gate"].map((text): [string, undefined] => [
      text,
      undefined,
    ]),
  ])("reads the destination %j", (text, expected) => expect(readDestination(text)).toEqual(expected));

  it.each([
    ["db:5432", { host: "db", port: 5432 }],
    ["[::1]:80", { host: "::1", port: 80 }],
    ["/run/a:b.sock", { path: "/run/a:b.sock" }],
    ["db", undefined],
    ["run/a.sock", undefined],
  ])("reads the target %j", (text, expected) => expect(readTarget(text)).toEqual(expected));
});
