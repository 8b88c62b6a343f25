import { createPrivateKey } from "node:crypto";
import { openTunnel } from "drover/ssh";
import { expect, it, vi } from "vitest";
import { logIn } from "./behaviour/connections.js";
import { failureOf } from "./support/clients.js";
import { inProcess } from "./support/in-process.js";
import { makeKey } from "./support/keys.js";
import { useKit } from "./support/kit.js";

const kit = useKit(inProcess);

it("reports every fault in the options at once, with no secret", async () => {
  const ssh = { pasword: "hunter2", hostKey: "MD5:aa", keepaliveInterval: "0s", connectTimeout: 5, transport: "putty" };
  const error = await failureOf(openTunnel({ via: "me:hunter2@gate", to: "db", localPort: 70_000, ssh } as never));
  const paths = ["via", "to", "localPort", ...Object.keys(ssh).map((key) => `ssh.${key}`)];
  expect(error).toMatchObject({
    problems: expect.arrayContaining(paths.map((path) => expect.objectContaining({ path }))),
  });
  expect(error.message).toContain('Did you mean "password"?');
  expect(error.message).not.toContain("hunter2");
});

it("refuses a pin under a name that no hop can have", async () => {
  const { via, ssh, hostKey } = await kit.bastion();
  const error = await failureOf(logIn(via, { ...ssh, hostKey: { "me@bastion:22": hostKey.fingerprint } }));
  expect(error.message).toContain("without a user or a port");
});

it("dials nothing when the signal has already fired", async () => {
  const { via, ssh, server } = await kit.bastion();
  const error = await failureOf(openTunnel({ via, ssh, to: await kit.service(), signal: AbortSignal.abort() }));
  expect([error.code, server.logins()]).toEqual(["aborted", 0]);
});

it("reads an encrypted key in PKCS #8", async () => {
  const { via, ssh, userKey } = await kit.bastion({ authorized: [makeKey("ecdsa")], keyless: true });
  const encoding = { type: "pkcs8", format: "pem", cipher: "aes-128-cbc", passphrase: "sesame" } as const;
  const keys = [kit.write("cloud.pem", createPrivateKey(userKey.parsed.getPrivatePEM()).export(encoding))];
  expect(await logIn(via, { ...ssh, keys, passphrase: "sesame" })).toBe("in\n");
  expect((await failureOf(logIn(via, { ...ssh, keys }))).message).toContain("it is encrypted");
});

it("does not quote a key that was pasted in base64", async () => {
  const { via, ssh, userKey } = await kit.bastion({ keyless: true });
  const pasted = Buffer.from(userKey.privateKey).toString("base64");
  const { message } = await failureOf(logIn(via, { ...ssh, keys: [pasted] }));
  expect(message).toContain("keys[0] (it is not a key that ssh2 can read)");
  expect(message).not.toContain(pasted.slice(100, 140));
});

it("recognises a hardware key, and points to the OpenSSH transport", async () => {
  const type = "sk-ssh-ed25519@openssh.com";
  const blob = Buffer.concat([Buffer.of(0, 0, 0, type.length), Buffer.from(type), Buffer.alloc(40)]);
  const { via, ssh } = await kit.bastion({ keyless: true });
  const { message } = await failureOf(
    logIn(via, { ...ssh, keys: [kit.write("sk.pub", `${type} ${blob.toString("base64")}`)] }),
  );
  expect(message).toMatch(/This set-up has a hardware key.*transport: "openssh"/);
});

it("keeps to the configured algorithms, and points to the OpenSSH transport when ssh2 has none of them", async () => {
  const { via, ssh } = await kit.bastion({ config: ["Ciphers unheard-of,aes256-ctr", "MACs -*sha1*"] });
  expect(await logIn(via, ssh)).toBe("in\n");
  kit.configure("KexAlgorithms sntrup761x25519-sha512@openssh.com");
  const error = await failureOf(logIn(via, ssh));
  expect([error.code, error.message]).toEqual(["unsupported", expect.stringContaining('transport: "openssh"')]);
});

it("says what to install when the OpenSSH transport finds no ssh", async () => {
  const { via, ssh } = await kit.bastion();
  vi.stubEnv("PATH", kit.folder);
  expect((await failureOf(logIn(via, { ...ssh, transport: "openssh" }))).code).toBe("missing-dependency");
});
