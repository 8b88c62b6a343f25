import { describe, expect, it } from "vitest";
import { logIn } from "./behaviour/connections.js";
import { failureOf } from "./support/clients.js";
import { inProcess } from "./support/in-process.js";
import { makeKey } from "./support/keys.js";
import { useKit } from "./support/kit.js";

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

  it("is read from ~/.ssh, as are the usual keys, when there is no configuration", async () => {
    const { server, hostKey, userKey, recordName } = await kit.bastion();
    kit.write(".ssh/known_hosts", `${recordName} ${hostKey.publicKey}\n`);
    kit.write(".ssh/id_ed25519", userKey.privateKey);
    expect(await logIn(`${server.user}@${server.host}:${server.port}`, { configFile: false })).toBe("in\n");
  });
});
