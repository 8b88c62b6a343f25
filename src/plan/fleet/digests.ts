import crypto from "node:crypto";
import { canonicalJson } from "../../base/json.js";
import type { WantedNic } from "../../drivers/driver.js";
import type { DesiredCloudInit } from "../../model/desired.js";
import type { Mark } from "../../model/mark.js";
import type { Recipe } from "./recipe.js";

// The one-shot form, from Node 20.12, leaves no native object behind for the collector.
export const sha256 = (text: string): string =>
  crypto.hash?.("sha256", text) ?? crypto.createHash("sha256").update(text).digest("hex");

const digest = (salt: string, field: string, value: unknown): string =>
  sha256(`${salt}\0${field}\0${canonicalJson(value)}`).slice(0, 16);

/** The keys that a guest ends up with, however they were spaced, ordered or split into entries. */
export function plainKeys(sshKeys: readonly string[]): string[] {
  const lines = sshKeys.flatMap((entry) => entry.split("\n")).map((line) => line.trim().replace(/\s+/g, " "));
  return [...new Set(lines.filter(Boolean))].sort();
}

/**
 * `cloudInit` is the digest of what was applied, as it was written. `plainCloudInit`, where it differs, is that of its
 * plain form. That one is salted with the first, since the first release replaces the one and keeps the other.
 */
function cloudInitDigests(uid: string, cloudInit: DesiredCloudInit, earlier: Mark["digests"]): Mark["digests"] {
  const written = digest(uid, "cloudInit", cloudInit);
  const { sshKeys } = cloudInit;
  if (written === earlier.cloudInit) return {};
  if (!sshKeys) return { cloudInit: written };
  const withKeys = (keys: string[]): string => digest(uid, "cloudInit", { ...cloudInit, sshKeys: keys });
  const plain = withKeys(plainKeys(sshKeys));
  const seal = (applied = ""): string => digest(applied, "plainCloudInit", plain);
  // A mark of the first release has no plain digest, so the usual line endings are tried.
  const spellings = ["", "\n", "\r\n"].map((ending) => withKeys(sshKeys.map((key) => key.trim() + ending)));
  const isApplied =
    [plain, ...spellings].some((it) => it === earlier.cloudInit) || earlier.plainCloudInit === seal(earlier.cloudInit);
  if (isApplied) return {};
  return { cloudInit: written, ...(written !== plain && { plainCloudInit: seal(written) }) };
}

const PLAIN_FIELDS = ["addressing", "driverOptions", "cpuModel", "firmware", "storage"] as const;

/** Salted digests of what is declared and cannot be read back from a platform. */
export function digestsOf({ vm, uid, driverType, previous }: Recipe, nics: WantedNic[] | undefined): Mark["digests"] {
  const { cloudInit, cpuModel, firmware, storage } = vm;
  const addressing = nics?.map(({ address, pool, prefixLength, gateway, dns, ipv6 }) => [
    address ?? pool,
    prefixLength,
    gateway,
    dns,
    ...(ipv6 ? [ipv6.address ?? ipv6.pool, ipv6.prefixLength, ipv6.gateway] : []),
  ]);
  const declared = { addressing, driverOptions: vm.driverOptions[driverType], cpuModel, firmware, storage };
  const digests = { ...previous?.digests };
  if (cloudInit) Object.assign(digests, cloudInitDigests(uid, cloudInit, digests));
  for (const field of PLAIN_FIELDS) {
    const value = declared[field];
    if (value !== undefined) digests[field] = digest(uid, field, value);
  }
  return digests;
}
