import { ValidationError } from "./errors.js";

/** A size with a binary unit, such as `"512MiB"`, `"4GiB"`, `"4 GiB"`, `"4Gi"` or `"4G"`. */
export type Size = string;
/** A duration with its unit, such as `"250ms"`, `"90s"`, `"5m"` or `"1h30m"`. */
export type Duration = string;

/** A parsed number, or the sentence that says why there is none. */
export type Reading = { value: number } | { error: string };

const LONGEST_TEXT = 40;
const KIB_PER_UNIT: Record<string, bigint> = { k: 1n, m: 1n << 10n, g: 1n << 20n, t: 1n << 30n, p: 1n << 40n };
const LARGEST_SIZE_MIB = 2 ** 30;
const MS_PER_UNIT: Record<string, number> = { ms: 1, s: 1000, m: 60_000, min: 60_000, h: 3_600_000, d: 86_400_000 };
const LONGEST_DURATION_MS = 21 * 86_400_000;

function quote(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value.slice(0, LONGEST_TEXT));
  return typeof value === "object" && value !== null ? "an object" : String(value);
}

/** Reads a size as whole MiB. */
export function readSize(text: unknown): Reading {
  const short = (typeof text === "string" || typeof text === "number") && String(text).length <= LONGEST_TEXT;
  const match = short ? /^(\d+)(?:\.(\d+))?\s*(?:([kmgtp])(ib|i|b)?)?$/i.exec(String(text).trim()) : null;
  if (!match) return { error: `${quote(text)} is not a size. Write a number and a unit, such as "512MiB" or "4GiB".` };
  const [, whole, fraction = "", prefix, suffix] = match;
  const number = fraction ? `${whole}.${fraction}` : whole;
  if (!prefix) return { error: `${quote(text)} has no unit. Write "${number}MiB" or "${number}GiB".` };
  if (suffix?.toLowerCase() === "b") {
    const binary = `${number}${prefix.toUpperCase()}iB`;
    return { error: `${quote(text)} is ambiguous: it may count in 1000s or in 1024s. Write "${binary}".` };
  }
  const scaled = BigInt(`${whole}${fraction}`) * (KIB_PER_UNIT[prefix.toLowerCase()] ?? 0n);
  const divisor = 10n ** BigInt(fraction.length) * 1024n;
  if (scaled % divisor !== 0n) {
    return { error: `${quote(text)} is not a whole number of MiB. Write "${scaled / divisor + 1n}MiB".` };
  }
  const value = Number(scaled / divisor);
  return value > LARGEST_SIZE_MIB ? { error: `${quote(text)} is above the limit of 1PiB.` } : { value };
}

/** Reads a duration as whole milliseconds. */
export function readDuration(text: unknown): Reading {
  const compact = typeof text === "string" && text.length <= LONGEST_TEXT ? text.trim() : "";
  const parts = [...compact.matchAll(/(\d+(?:\.\d+)?)\s*(ms|min|s|m|h|d)\s*/gy)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== compact) {
    return { error: `${quote(text)} is not a duration. Write a number and a unit, such as "90s" or "5m".` };
  }
  const value = Math.round(parts.reduce((sum, [, n, unit = ""]) => sum + Number(n) * (MS_PER_UNIT[unit] ?? 0), 0));
  return value > LONGEST_DURATION_MS ? { error: `${quote(text)} is above the limit of 21d.` } : { value };
}

function valueOrThrow(reading: Reading, path: string): number {
  if ("error" in reading) throw new ValidationError("The input", [{ path, message: reading.error }]);
  return reading.value;
}

/** Whole MiB, or a `ValidationError` that names `path`. */
export const parseSize = (text: unknown, path = ""): number => valueOrThrow(readSize(text), path);

/** Milliseconds, or a `ValidationError` that names `path`. */
export const parseDuration = (text: unknown, path = ""): number => valueOrThrow(readDuration(text), path);

/** The shortest exact form of a size given in MiB. */
export function formatSize(mib: number): string {
  if (mib > 0 && mib % 2 ** 20 === 0) return `${mib / 2 ** 20}TiB`;
  return mib >= 1024 && mib % 256 === 0 ? `${mib / 1024}GiB` : `${mib}MiB`;
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)}ms`;
  const seconds = Math.round(ms / 100) / 10;
  if (seconds < 60) return `${seconds}s`;
  const whole = Math.round(seconds);
  const parts = { h: Math.floor(whole / 3600), m: Math.floor(whole / 60) % 60, s: whole % 60 };
  return Object.entries(parts)
    .map(([unit, count]) => (count ? `${count}${unit}` : ""))
    .join("");
}
