import { describe, expect, it, vi } from "vitest";
import { resolveRoute } from "../../src/ssh/config/route.js";
import { judgeKey, loadTrust } from "../../src/ssh/trust/policy.js";
import { logIn } from "./behaviour/connections.js";
import { failureOf } from "./support/clients.js";
import { inProcess } from "./support/in-process.js";
import { makeKey } from "./support/keys.js";
import { useKit } from "./support/kit.js";

// The tests may run as root, whom no mode keeps out.
vi.mock("node:fs/promises", async (original) => {
  const real = await original<typeof import("node:fs/promises")>();
  const readFile = (path: string) =>
    path.endsWith("/forbidden")
      ? Promise.reject(Object.assign(new Error("denied"), { code: "EACCES" }))
      : real.readFile(path);
  return { ...real, readFile };
});

const kit = useKit(inProcess);

const SAVED_WITH: Record<string, (text: string) => string | Buffer> = {
  "CRLF line ends": (text) => text.replaceAll("\n", "\r\n"),
  "lone carriage returns": (text) => text.replaceAll("\n", "\r"),
  "no last line end": (text) => text.trim(),
  "a byte-order mark": (text) => `\ufeff${text}`,
  "UTF-16": (text) => Buffer.from(`\ufeff${text}`, "utf16le"),
  "tabs, indents and trailing space": (text) => text.replaceAll(" ", " \t").replace(/^.+$/gm, "  $& "),
  "comments and lines that make no sense": (text) => `# a\n\nbroken\n|1|x y z\n${text.replaceAll("\n", " a note\n")}`,
  "upper-case names": (text) => text.replaceAll("gate", "GATE"),
};

describe("known_hosts", () => {
  it.each(Object.entries(SAVED_WITH))("trusts and revokes when saved with %s", async (_how, save) => {
    const { via, ssh, hostKey } = await kit.bastion({ config: ["HostKeyAlias gate"] });
    const known = `other,gate ${hostKey.publicKey}\n`;
    kit.write("known_hosts", save(`${known}gate ${makeKey().publicKey}\n`));
    expect(await logIn(via, ssh)).toBe("in\n");
    kit.write("known_hosts", save(`@revoked gate ${hostKey.publicKey}\n${known}`));
    expect((await failureOf(logIn(via, ssh))).message).toContain("is revoked");
  });

  it("does not trust an entry that is commented out, or one with a marker it does not know", async () => {
    const { via, ssh, hostKey, recordName } = await kit.bastion();
    kit.know(`#old,${recordName} ${hostKey.publicKey}`, `@revokd ${recordName} ${hostKey.publicKey}`);
    expect((await failureOf(logIn(via, ssh))).message).toContain("is not known");
  });

  it("takes a key of another type as a change, which accept-new does not add to", async () => {
    const { via, ssh, recordName } = await kit.bastion();
    kit.know(`${recordName} ${makeKey("ecdsa").publicKey}`);
    expect((await failureOf(logIn(via, { ...ssh, acceptNewHostKeys: true }))).message).toContain("has changed");
  });

  it("points to the OpenSSH transport for a host that is trusted by an authority", async () => {
    const { via, ssh } = await kit.bastion();
    kit.know(`@cert-authority * ${makeKey().publicKey}`);
    const error = await failureOf(logIn(via, { ...ssh, acceptNewHostKeys: true }));
    expect([error.code, error.message]).toEqual(["host-key", expect.stringContaining('transport: "openssh"')]);
  });

  it("honours RevokedHostKeys", async () => {
    const { via, ssh, hostKey } = await kit.bastion();
    kit.configure(`RevokedHostKeys ${kit.write("revoked", `${hostKey.publicKey}\n`)}`);
    expect((await failureOf(logIn(via, ssh))).message).toContain(`is revoked in ${kit.folder}/revoked:1`);
  });

  it("does not pass over KnownHostsCommand, unless the key is pinned", async () => {
    const { via, ssh, hostKey, server } = await kit.bastion({ config: ["KnownHostsCommand /bin/true"] });
    expect(await failureOf(logIn(via, ssh))).toMatchObject({ code: "unsupported" });
    expect(server.logins()).toBe(0);
    expect(await logIn(via, { ...ssh, hostKey: hostKey.publicKey })).toBe("in\n");
  });

  it("takes no new key that it has nowhere to record", async () => {
    const { via, ssh } = await kit.bastion({ config: ["UserKnownHostsFile none"] });
    expect((await failureOf(logIn(via, { ...ssh, acceptNewHostKeys: true }))).message).toContain("cannot be recorded");
  });

  it("refuses an RSA key below RequiredRSASize, even if it is pinned", async () => {
    const { via, ssh, hostKey } = await kit.bastion({ hostKeys: [makeKey("rsa")], config: ["RequiredRSASize 2049"] });
    expect((await failureOf(logIn(via, { ...ssh, hostKey: hostKey.publicKey }))).message).toContain("2049 bits");
  });

  it("is also asked about the address under CheckHostIP", async () => {
    const [key, other] = [makeKey(), makeKey()];
    kit.know(`db ${key.publicKey}`, `192.0.2.1,127.0.0.1 ${other.publicKey}`);
    const options = { configFile: kit.configure("CheckHostIP yes") };
    const [hop] = await resolveRoute({ host: "db" }, options, new AbortController().signal);
    const trust = await loadTrust(hop, options);
    const verdicts = ["192.0.2.1", "192.0.2.2", "127.0.0.1"].map((at) =>
      judgeKey(trust, key.parsed.getPublicSSH(), at),
    );
    expect(verdicts).toMatchObject([{ kind: "changed", recordName: "192.0.2.1" }, "trusted", "trusted"]);
  });

  it("is passed over where this user may not read it", async () => {
    const { via, ssh } = await kit.bastion({ config: [`GlobalKnownHostsFile ${kit.folder}/forbidden`] });
    expect(await logIn(via, ssh)).toBe("in\n");
  });

  it("is read from ~/.ssh, as are the usual keys, when there is no configuration", async () => {
    const { server, hostKey, userKey, recordName } = await kit.bastion();
    kit.write(".ssh/known_hosts", `${recordName} ${hostKey.publicKey}\n`);
    kit.write(".ssh/id_ed25519", userKey.privateKey);
    expect(await logIn(`${server.user}@${server.host}:${server.port}`, { configFile: false })).toBe("in\n");
  });
});
