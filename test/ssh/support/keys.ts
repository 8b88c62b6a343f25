import { createHash } from "node:crypto";
import ssh2, { type ParsedKey } from "ssh2";

export interface TestKey {
  /** OpenSSH's own format. */
  privateKey: string;
  /** `type base64`, as in `known_hosts`. */
  publicKey: string;
  fingerprint: string;
  parsed: ParsedKey;
}

export function makeKey(type: "ed25519" | "ecdsa" | "rsa" = "ed25519", passphrase?: string, rsaBits = 2048): TestKey {
  const bits = { ed25519: undefined, ecdsa: 256, rsa: rsaBits }[type];
  const encryption = passphrase ? { passphrase, cipher: "aes256-ctr", rounds: 1 } : {};
  for (;;) {
    const pair = ssh2.utils.generateKeyPairSync(type, { bits, ...encryption } as never);
    const parsed = ssh2.utils.parseKey(pair.private, passphrase);
    // Now and then ssh2 makes a key that it cannot read back.
    if (parsed instanceof Error) continue;
    const digest = createHash("sha256").update(parsed.getPublicSSH()).digest("base64");
    const publicKey = pair.public.split(" ").slice(0, 2).join(" ");
    return { privateKey: pair.private, publicKey, fingerprint: `SHA256:${digest.slice(0, 43)}`, parsed };
  }
}
