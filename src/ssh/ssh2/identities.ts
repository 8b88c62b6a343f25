import { createPrivateKey } from "node:crypto";
import ssh2, { type ParsedKey } from "ssh2";
import { messageOf } from "../../base/errors.js";
import type { Settings } from "../config/settings.js";
import { expandHome, readNamedFile, readText, userSshFile } from "../files.js";
import { isKeyText, type SshOptions } from "../options.js";
import { readPublicKey, typeOf } from "../trust/keys.js";

/** A key file, or a key given as text. */
export interface Identity {
  /** Safe to show. */
  name: string;
  /** In wire format, where it can be told without the passphrase. */
  publicKey: Buffer | undefined;
  hasCertificate: boolean;
  /** The key, or why it cannot be used. Slow for an encrypted key, so it is left until its turn. */
  unlock(): ParsedKey | string;
}

const DEFAULT_KEYS = ["id_rsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"];

export const isHardwareKey = (key: Buffer | undefined): boolean => key !== undefined && typeOf(key).startsWith("sk-");

/** OpenSSH's own format keeps the public key in the clear, after the cipher's three fields and a count. */
function embeddedPublicKey(text: string): Buffer | undefined {
  const base64 = /-----BEGIN OPENSSH PRIVATE KEY-----([^-]+)/.exec(text)?.[1];
  if (!base64) return undefined;
  const bytes = Buffer.from(base64, "base64");
  try {
    let at = "openssh-key-v1\0".length;
    for (let field = 0; field < 3; field++) at += 4 + bytes.readUInt32BE(at);
    return bytes.subarray(at + 8, at + 8 + bytes.readUInt32BE(at + 4));
  } catch {
    return undefined;
  }
}

/** ssh2 does not read PKCS #8, in which many clouds hand out keys. */
function fromPkcs8(text: string, passphrase: string | undefined): string {
  const key = createPrivateKey({ key: text, passphrase: passphrase ?? "" });
  return key.export({ format: "pem", type: key.asymmetricKeyType === "ec" ? "sec1" : "pkcs1" }).toString();
}

function unlock(text: string, passphrase: string | undefined): ParsedKey | string {
  let failure: string;
  try {
    const pem = /-----BEGIN (ENCRYPTED )?PRIVATE KEY/.test(text) ? fromPkcs8(text, passphrase) : text;
    const [parsed] = [ssh2.utils.parseKey(pem, passphrase)].flat();
    if (parsed && !(parsed instanceof Error)) {
      return parsed.isPrivateKey() ? parsed : "it is a public key, and no agent holds its private half";
    }
    failure = messageOf(parsed);
  } catch (error) {
    failure = messageOf(error);
  }
  if (!/passphrase|decrypt/i.test(failure) && !/ENCRYPTED/.test(text)) return "it is not a key that ssh2 can read";
  return passphrase === undefined
    ? "it is encrypted; give the SSH option passphrase, or add it to your agent"
    : "the passphrase does not unlock it";
}

function identityOf(name: string, text: string, passphrase: string | undefined, beside?: string): Identity {
  const publicKey = embeddedPublicKey(text) ?? readPublicKey(text) ?? readPublicKey(beside ?? "");
  return {
    name,
    publicKey,
    hasCertificate: false,
    unlock: () => (isHardwareKey(publicKey) ? "it is a hardware key" : unlock(text, passphrase)),
  };
}

async function fromFile(path: string, text: string | undefined, passphrase: string | undefined): Promise<Identity[]> {
  const [beside, certificate] = await Promise.all(
    [`${path}.pub`, `${path}-cert.pub`].map((file) => readText(file).catch(() => undefined)),
  );
  const content = text ?? beside;
  if (content === undefined) return [];
  return [{ ...identityOf(path, content, passphrase, beside), hasCertificate: certificate !== undefined }];
}

export function identityFiles(settings: Settings): string[] {
  return settings
    .all("identityfile")
    .flatMap((directive) => directive.words.map((word) => settings.expandPath(word, directive)));
}

/** The option `keys`, then each IdentityFile, or else the usual files in `~/.ssh`. */
export async function loadIdentities(settings: Settings, { keys = [], passphrase }: SshOptions): Promise<Identity[]> {
  const given = keys.map(async (key, index) => {
    if (isKeyText(key)) return [identityOf(`keys[${index}]`, key.replace(/\r\n/g, "\n"), passphrase)];
    return fromFile(expandHome(key), await readNamedFile(expandHome(key), `keys[${index}]`), passphrase);
  });
  const configured = identityFiles(settings);
  const usesDefaults = keys.length === 0 && configured.length === 0;
  const paths = usesDefaults ? DEFAULT_KEYS.map(userSshFile) : configured.filter((path) => path !== "none");
  const found = paths.map(async (path) => {
    const unusable = (why: string): Identity[] => [
      { name: path, publicKey: undefined, hasCertificate: false, unlock: () => why },
    ];
    const identities = await readText(path).then(
      (text) => fromFile(path, text, passphrase),
      () => unusable("it cannot be read"),
    );
    return identities.length > 0 || usesDefaults ? identities : unusable("there is no such file");
  });
  return (await Promise.all([...given, ...found])).flat();
}
