import { generateKeyPairSync, type KeyObject, randomBytes, sign, X509Certificate } from "node:crypto";
import ipaddr from "ipaddr.js";

export interface ServerCertificate {
  /** PEM text, as `https.createServer` takes them. */
  cert: string;
  key: string;
  /** SHA-256, as `AB:CD:…`. */
  fingerprint: string;
}

export interface Authority {
  /** The CA's certificate as PEM text. */
  ca: string;
  /** A certificate for these host names and IP addresses. */
  issue(names?: readonly string[], options?: { expired?: boolean }): ServerCertificate;
}

const DAY_MS = 86_400_000;

function der(tag: number, ...parts: Buffer[]): Buffer {
  const body = Buffer.concat(parts);
  const { length } = body;
  const size = length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff];
  return Buffer.concat([Buffer.from([tag, ...size]), body]);
}

const sequence = (...parts: Buffer[]): Buffer => der(0x30, ...parts);
const oid = (hex: string): Buffer => der(0x06, Buffer.from(hex, "hex"));
const commonName = (name: string): Buffer => sequence(der(0x31, sequence(oid("550403"), der(0x0c, Buffer.from(name)))));

const TRUE = der(0x01, Buffer.from([0xff]));
const ECDSA_WITH_SHA256 = sequence(oid("2a8648ce3d040302"));
const IS_AUTHORITY = sequence(oid("551d13"), TRUE, der(0x04, sequence(TRUE)));

function time(ms: number): Buffer {
  const digits = new Date(ms).toISOString().replace(/\D/g, "").slice(0, 14);
  return digits < "2050" ? der(0x17, Buffer.from(`${digits.slice(2)}Z`)) : der(0x18, Buffer.from(`${digits}Z`));
}

function alternativeNames(names: readonly string[]): Buffer {
  const entries = names.map((name) =>
    ipaddr.isValid(name) ? der(0x87, Buffer.from(ipaddr.parse(name).toByteArray())) : der(0x82, Buffer.from(name)),
  );
  return sequence(oid("551d11"), der(0x04, sequence(...entries)));
}

interface Party {
  name: string;
  publicKey: KeyObject;
  privateKey: KeyObject;
}

const party = (name: string): Party => ({ name, ...generateKeyPairSync("ec", { namedCurve: "P-256" }) });

function certify(issuer: Party, subject: Party, extension: Buffer, expired = false): X509Certificate {
  const now = Date.now();
  const signed = sequence(
    der(0xa0, der(0x02, Buffer.from([2]))),
    der(0x02, Buffer.from([1]), randomBytes(15)),
    ECDSA_WITH_SHA256,
    commonName(issuer.name),
    sequence(time(now - 2 * DAY_MS), time(now + (expired ? -1 : 30) * DAY_MS)),
    commonName(subject.name),
    subject.publicKey.export({ type: "spki", format: "der" }),
    der(0xa3, sequence(extension)),
  );
  const signature = der(0x03, Buffer.from([0]), sign("sha256", signed, issuer.privateKey));
  return new X509Certificate(sequence(signed, ECDSA_WITH_SHA256, signature));
}

/** A throwaway certificate authority, made with `node:crypto` alone. */
export function createAuthority(name = "Drover lab CA"): Authority {
  const root = party(name);
  return {
    ca: certify(root, root, IS_AUTHORITY).toString(),
    issue(names = ["localhost", "127.0.0.1"], { expired } = {}) {
      const server = party("Drover lab server");
      const certificate = certify(root, server, alternativeNames(names), expired);
      const key = server.privateKey.export({ type: "pkcs8", format: "pem" }).toString();
      return { cert: certificate.toString(), key, fingerprint: certificate.fingerprint256 };
    },
  };
}
