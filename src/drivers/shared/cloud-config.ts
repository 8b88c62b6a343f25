import { parseDocument, stringify } from "yaml";
import { isPlainObject } from "../../base/json.js";
import type { DesiredCloudInit } from "../../model/desired.js";

/** YAML in ASCII with every string quoted, since cloud-init's parser reads `no`, `1:30` and U+0085 as more than text. */
export function toYaml(value: unknown): string {
  const text = stringify(value, {
    version: "1.1",
    defaultKeyType: "PLAIN",
    defaultStringType: "QUOTE_DOUBLE",
    doubleQuotedAsJSON: true,
    aliasDuplicateObjects: false,
    lineWidth: 0,
  });
  return text.replace(/[^\n -~]/gu, (character) => `\\U${character.codePointAt(0)?.toString(16).padStart(8, "0")}`);
}

/** The declared fields as cloud-config. */
export function settingsOf({ hostname, user, sshKeys, dns, searchDomains }: DesiredCloudInit): Record<string, unknown> {
  const resolver = {
    ...(dns?.length && { nameservers: dns }),
    ...(searchDomains?.length && { searchdomains: searchDomains }),
  };
  return {
    ...(hostname && { hostname: hostname.split(".")[0] }),
    ...(hostname?.includes(".") && { fqdn: hostname }),
    // This renames the image's default user, who keeps its groups and its sudo rule.
    ...(user && { user: { name: user } }),
    ...(sshKeys?.length && { ssh_authorized_keys: sshKeys }),
    ...(Object.keys(resolver).length > 0 && { manage_resolv_conf: true, resolv_conf: resolver }),
  };
}

const BOUNDARY = "==drover-user-data==";
// Without it a later part replaces the lists of an earlier one, such as its keys.
const MERGE_LISTS = "Merge-Type: list(append)+dict(no_replace,recurse_list)+str()";

function encodePart(headers: string[], text: string): string {
  const body = Buffer.from(text).toString("base64").replace(/.{76}/g, "$&\n");
  return [...headers, "Content-Transfer-Encoding: base64", "", body].join("\n");
}

const ARCHIVE = /^(from .*\n)?(content-type|mime-version):/i;
const FIRST_LINES = /^\s*(#!|#include|#cloud-config|#cloud-boothook|#part-handler|## *template: *jinja)/i;
const PLAIN_CONFIG = /^\s*#cloud-config(?!-)/i;

/** The raw user data, without the byte order mark that would hide its first line from the guest. */
export const rawUserData = (cloudInit: DesiredCloudInit | undefined): string | undefined =>
  cloudInit?.userData?.replace(/^\ufeff/, "") || undefined;

/** Whether user data is for another program than cloud-init, such as Ignition or Talos, or lacks its first line. */
export const isForeignUserData = (raw: string | undefined): boolean =>
  raw !== undefined && !ARCHIVE.test(raw) && !FIRST_LINES.test(raw);

/** The settings of user data that is one plain cloud-config, or `undefined` for any other. */
export function readCloudConfig(raw: string | undefined): Record<string, unknown> | undefined {
  if (raw === undefined || !PLAIN_CONFIG.test(raw)) return undefined;
  const document = parseDocument(raw, { version: "1.1", uniqueKeys: false, logLevel: "silent" });
  try {
    const config: unknown = document.errors.length > 0 ? undefined : (document.toJS() ?? {});
    return isPlainObject(config) ? config : undefined;
  } catch {
    return undefined;
  }
}

/** Keys go to the image's default user, whom a `users` list replaces unless it names "default". */
function mayDropDefaultUser(raw: string): boolean {
  const config = readCloudConfig(raw);
  if (!config) return !/^\s*#(!|cloud-boothook)/.test(raw);
  return Array.isArray(config.users) && !config.users.includes("default");
}

/**
 * The user data for a VM, or `undefined` if there is nothing to say. Raw `userData` is passed unchanged if it stands
 * alone or is not cloud-init's. Beside other fields it is the first part of a MIME archive: lists are joined, and on any
 * other clash the raw data wins. `userDataWarnings` says what does not take effect.
 */
export function renderUserData(cloudInit: DesiredCloudInit | undefined): string | undefined {
  const raw = rawUserData(cloudInit);
  const settings = settingsOf(cloudInit ?? {});
  if (Object.keys(settings).length === 0 || isForeignUserData(raw)) return raw;
  // Naming a user keeps the default one by itself.
  if (raw && settings.ssh_authorized_keys && !settings.user && mayDropDefaultUser(raw)) settings.users = ["default"];
  const config = `#cloud-config\n${toYaml(settings)}`;
  if (raw === undefined) return config;

  const parts = [
    // cloud-init tells what a text/plain part is from its first line.
    ARCHIVE.test(raw) ? raw : encodePart(['Content-Type: text/plain; charset="utf-8"'], raw),
    encodePart(['Content-Type: text/cloud-config; charset="utf-8"', MERGE_LISTS], config),
  ];
  let boundary = BOUNDARY;
  while (raw.includes(boundary)) boundary += "=";
  const head = `Content-Type: multipart/mixed; boundary="${boundary}"\nMIME-Version: 1.0\n\n`;
  return `${head}${parts.map((part) => `--${boundary}\n${part}\n`).join("")}--${boundary}--\n`;
}
