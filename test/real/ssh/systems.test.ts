import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { createCluster, memoryStore } from "drover";
import { libvirt } from "drover/libvirt";
import { openTunnel, withTunnel } from "drover/ssh";
import pg from "pg";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { run } from "../../lab/install.js";
import { Lab } from "../../lab/libvirt/index.js";
import { type Postgres, startPostgres } from "../../lab/stores/postgres.js";
import { isRunning, logIn } from "../../ssh/behaviour/connections.js";
import { expectNoGrowth } from "../../ssh/behaviour/cycles.js";
import { PROGRAM } from "../../ssh/behaviour/tunnels.js";
import { ask, dial, eventually, failureOf, nextEvent, startScript } from "../../ssh/support/clients.js";
import { makeKey, type TestKey } from "../../ssh/support/keys.js";
import { useKit } from "../../ssh/support/kit.js";
import { killSshd, labWorld, SSH_LAB, TRANSPORTS } from "./lab.js";

const lab = new Lab(SSH_LAB);
let postgres: Postgres;

beforeAll(async () => {
  postgres = await startPostgres();
  return () => postgres.stop();
});
afterAll(() => lab.heal("host1"));

function* endless(): Generator<Buffer> {
  const chunk = Buffer.alloc(65_536);
  for (;;) yield chunk;
}

const descendants = (pid: number): number[] =>
  readdirSync("/proc")
    .filter((name) => /^\d+$/.test(name))
    .filter((name) => {
      try {
        return readFileSync(`/proc/${name}/status`, "utf8").includes(`\nPPid:\t${pid}\n`);
      } catch {
        return false;
      }
    })
    .flatMap((name) => [Number(name), ...descendants(Number(name))]);

describe.each(TRANSPORTS)("over the %s transport", (transport) => {
  const kit = useKit(labWorld(transport));
  const ssh = { configFile: lab.sshConfig, transport };

  it("runs PostgreSQL queries through a jump host while other scopes come and go", async () => {
    // PostgreSQL listens on this machine's loopback, which the lab's hosts cannot see.
    const to = await kit.service((near) => {
      near.pipe(connect(postgres.address.port, postgres.address.host).on("error", () => {})).pipe(near);
    });
    await kit.bastion({ name: "jump" });
    const { via, ssh } = await kit.bastion({ config: ["ProxyJump jump"] });
    const { user, password, database } = postgres.address;
    const query = (sql: string) =>
      withTunnel({ via, to, ssh }, async ({ host, port }) => {
        const client = new pg.Client({ host, port, user, password, database });
        await client.connect();
        return (await client.query(sql).finally(() => client.end())).rows;
      });
    const [slow, many] = await Promise.all([
      query("select current_user as name, pg_sleep(0.5)"),
      query("select n from generate_series(1, 50000) n"),
    ]);
    expect([slow[0].name, many.length, many.at(-1)]).toEqual(["drover", 50_000, { n: 50_000 }]);
  });

  it("lets virsh reach libvirt's Unix socket", async () => {
    const { stdout } = await withTunnel({ via: "host2", to: "/run/libvirt/libvirt-sock", ssh }, ({ host, port }) =>
      run("virsh", ["-c", `qemu+tcp://${host}:${port}/system`, "hostname"]),
    );
    expect(stdout.trim()).toBe("host2");
  });

  it("takes the libvirt driver to an alias with its own port, user, key and jump host", async () => {
    const jump = await kit.bastion({ name: "jump" });
    const { via, ssh, server } = await kit.bastion({ config: ["ProxyJump jump"] });
    const cluster = createCluster({
      drivers: [libvirt({ hosts: [`qemu+ssh://${via}/system`], ssh })],
      store: memoryStore(),
    });
    kit.defer(() => cluster.close());
    const [host] = await cluster.hosts();
    expect(host?.cpus).toBeGreaterThan(0);
    expect([jump.server.forwards, server.logins()]).toEqual([[`${server.host}:${server.port}`], 1]);
  });

  it.each([
    ["the link is cut", () => lab.cut("host1")],
    ["sshd is killed", () => killSshd(lab, "host1", "/run/sshd.pid")],
  ])("resets a transfer when %s, and recovers behind the same port", async (_what, harm) => {
    const watchful = { ...ssh, keepaliveInterval: "1s", keepaliveCount: 1, connectTimeout: "10s" };
    const tunnel = await openTunnel({ via: "host1", to: await kit.service(), ssh: watchful });
    kit.defer(tunnel.close);
    const client = await dial(tunnel);
    const transfer = pipeline(Readable.from(endless()), client).catch((error) => error.code);
    await once(client.resume(), "data");
    const [lost, back] = [nextEvent(tunnel, "disconnected"), nextEvent(tunnel, "reconnected")];

    await harm();
    expect((await lost).error).toMatchObject({ code: "unreachable", host: "host1" });
    expect(await transfer).toMatch(/ECONNRESET|EPIPE/);
    await lab.heal("host1");
    await back;
    expect(await ask(tunnel)).toBe("hello");
  });

  it("closes while the link is cut", async () => {
    const tunnel = await openTunnel({
      via: "host1",
      to: await kit.service(),
      ssh: { ...ssh, keepaliveInterval: "1h" },
    });
    const client = await dial(tunnel);
    await once(client.end("x"), "data");
    await lab.cut("host1");
    kit.defer(() => lab.heal("host1"));
    await tunnel.close();
    await expect(dial(tunnel)).rejects.toMatchObject({ code: "ECONNREFUSED" });
  });

  it("survives changes of session keys and the server's own keepalives", async () => {
    const extra = ["RekeyLimit 256K", "ClientAliveInterval 1", "ClientAliveCountMax 1"];
    const { via, ssh, server } = await kit.bastion({ extra });
    const word = "x".repeat(3_000_000);
    const to = await kit.service((socket) => setTimeout(() => socket.pipe(socket), 2500));
    expect((await withTunnel({ via, ssh, to }, (tunnel) => ask(tunnel, word))).length).toBe(word.length);
    expect(server.logins()).toBe(1);
  });

  it("leaves no process and no session when the program is killed outright", async () => {
    const jump = await kit.bastion({ name: "jump" });
    const { via, ssh, server } = await kit.bastion({ config: ["ProxyJump jump"] });
    const { child, finished } = startScript(PROGRAM, ["hold", JSON.stringify({ via, ssh, to: await kit.service() })]);
    kit.defer(() => child.kill());
    await once(child.stdout, "data");
    const family = descendants(child.pid!);
    const names = family.map((pid) => readFileSync(`/proc/${pid}/comm`, "utf8").trim());
    expect(names.filter((name) => name === "ssh")).toHaveLength(transport === "openssh" ? 2 : 0);
    child.kill("SIGKILL");
    await finished;
    await eventually(async () => {
      expect([family.filter(isRunning), await server.sessions(), await jump.server.sessions()]).toEqual([[], 0, 0]);
    });
  });

  it("ignores what the configuration sets up for interactive use", async () => {
    const mark = join(kit.folder, "ran");
    const config = ["ControlMaster auto", `ControlPath ${mark}`, "ControlPersist 1h", "RequestTTY force"];
    config.push("RemoteCommand tmux", "PermitLocalCommand yes", `LocalCommand touch ${mark}`, "LogLevel QUIET");
    config.push("ForkAfterAuthentication yes", `LocalForward ${mark} 127.0.0.1:1`);
    const { via, ssh, server } = await kit.bastion({ config });
    expect(await logIn(via, ssh)).toBe("in\n");
    expect(readdirSync(kit.folder)).not.toContain("ran");
    await eventually(async () => expect(await server.sessions()).toBe(0));
  });

  it("gains no handles or memory over 1,000 scopes on one connection", () =>
    expectNoGrowth(kit, "shared-cycles", 1000));

  // Each cycle is a whole login. The full thousand takes minutes: set DROVER_CYCLES.
  it("gains no handles or memory over many logins", () =>
    expectNoGrowth(kit, "cycles", Number(process.env.DROVER_CYCLES ?? (transport === "ssh2" ? 50 : 15))));
});

describe("with what OpenSSH's own tools make", () => {
  const kit = useKit(labWorld("ssh2"));
  const keygen = (...args: string[]): string =>
    execFileSync("ssh-keygen", ["-q", ...args], { stdio: "pipe" }).toString();
  const certify = (authority: TestKey, key: TestKey, name: string, ...args: string[]): string => {
    keygen(
      "-s",
      kit.write("authority", authority.privateKey),
      "-I",
      name,
      ...args,
      kit.write(`${name}.pub`, key.publicKey),
    );
    return join(kit.folder, `${name}-cert.pub`);
  };

  it("logs in by a certificate, from a file or an agent, over the transport that the error points to", async () => {
    const [authority, key] = [makeKey(), makeKey()];
    const certificate = certify(authority, key, "id", "-n", "root");
    const file = kit.write("id", key.privateKey);
    const extra = [`TrustedUserCAKeys ${kit.write("authority.pub", authority.publicKey)}`];
    const { via, ssh } = await kit.bastion({ extra, keyless: true });
    const error = await failureOf(logIn(via, { ...ssh, keys: [file] }));
    expect(error.message).toMatch(/This set-up has a certificate.*transport: "openssh"/);
    expect(await logIn(via, { ...ssh, keys: [file], transport: "openssh" })).toBe("in\n");

    vi.stubEnv("SSH_AUTH_SOCK", await kit.world.startAgent([], kit.folder, kit.defer));
    execFileSync("ssh-add", ["-q", file]);
    for (const path of [file, certificate]) rmSync(path);
    expect((await failureOf(logIn(via, ssh))).message).toContain('transport: "openssh"');
    expect(await logIn(via, { ...ssh, transport: "openssh" })).toBe("in\n");
  });

  it("trusts a host by its certificate over the transport that the error points to", async () => {
    const [authority, key] = [makeKey(), makeKey()];
    const extra = [`HostCertificate ${certify(authority, key, "host", "-h", "-n", "gate")}`];
    const { via, ssh } = await kit.bastion({ extra, hostKeys: [key], config: ["HostKeyAlias gate"] });
    kit.know(`@cert-authority * ${authority.publicKey}`);
    expect((await failureOf(logIn(via, ssh))).message).toContain('transport: "openssh"');
    expect(await logIn(via, { ...ssh, transport: "openssh" })).toBe("in\n");
    const pinned = { ...ssh, transport: "openssh", hostKey: makeKey().fingerprint } as const;
    expect((await failureOf(logIn(via, pinned))).code).toBe("host-key");
  });

  it("agrees with ssh-keygen on fingerprints and hashed names, and gives a remedy that works", async () => {
    const { via, ssh, server, recordName } = await kit.bastion({ config: ["HashKnownHosts yes"] });
    const file = join(kit.folder, "known_hosts");
    keygen("-H", "-f", file);
    expect(await logIn(via, ssh)).toBe("in\n");

    const replaced = makeKey();
    await server.stop();
    await server.start({ hostKeys: [replaced] });
    const { message } = await failureOf(logIn(via, ssh));
    expect(message).toContain(keygen("-l", "-f", kit.write("new.pub", replaced.publicKey)).split(" ")[1]);
    execFileSync("sh", ["-c", /ssh-keygen -R .*$/.exec(message)![0]], { stdio: "pipe" });
    await logIn(via, { ...ssh, acceptNewHostKeys: true });
    expect(keygen("-F", recordName, "-f", file)).toContain(replaced.publicKey);
  });

  it.each([
    ["ed25519", "RFC4716"],
    ["rsa", "PEM"],
    ["rsa", "PKCS8"],
    ["ecdsa", "PEM"],
  ])("unlocks a key of type %s made with -m %s", async (type, format) => {
    const file = join(kit.folder, "made");
    keygen("-t", type, ...(type === "rsa" ? ["-b", "2048"] : []), "-m", format, "-N", "open sesame", "-f", file);
    const { via, ssh } = await kit.bastion({ extra: [`AuthorizedKeysFile ${file}.pub`], keyless: true });
    expect(await logIn(via, { ...ssh, keys: [file], passphrase: "open sesame" })).toBe("in\n");
    expect((await failureOf(logIn(via, { ...ssh, keys: [file], passphrase: "wrong" }))).message).toContain(
      "does not unlock",
    );
  });

  it("offers the configured key first from an agent that holds more than the server will hear", async () => {
    const { via, ssh, userKey } = await kit.bastion({ keyless: true });
    const agent = await kit.world.startAgent(
      [...Array.from({ length: 8 }, () => makeKey()), userKey],
      kit.folder,
      kit.defer,
    );
    expect(await failureOf(logIn(via, { ...ssh, agent }))).toMatchObject({ code: "auth-failed", retryable: false });
    expect(await logIn(via, { ...ssh, agent, keys: [kit.write("held.pub", userKey.publicKey)] })).toBe("in\n");
  });

  it("passes on what ssh says of a bad configuration, under the file's own name", async () => {
    const configFile = kit.write("bad", "Host a\nProt 22\n");
    const error = await failureOf(logIn("a", { configFile, transport: "openssh" }));
    expect([error.code, error.message]).toEqual(["invalid-input", expect.stringContaining(`${configFile}: line 2`)]);
  });
});
