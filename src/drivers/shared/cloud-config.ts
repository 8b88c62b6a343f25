import { stringify } from "yaml";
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

function settingsOf({ hostname, user, sshKeys, dns, searchDomains }: DesiredCloudInit): Record<string, unknown> {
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

/**
 * The user data for a VM, or `undefined` if there is nothing to say. Raw `userData` alone is passed unchanged. Beside
 * other fields it is the first part of a MIME archive: lists are joined, and on any other clash the raw data wins.
 */
export function renderUserData(cloudInit: DesiredCloudInit | undefined): string | undefined {
  const raw = cloudInit?.userData || undefined;
  const settings = settingsOf(cloudInit ?? {});
  if (Object.keys(settings).length === 0) return raw;
  const config = `#cloud-config\n${toYaml(settings)}`;
  if (raw === undefined) return config;

  const isArchive = /^(from .*\n)?(content-type|mime-version):/i.test(raw);
  const parts = [
    // cloud-init tells what a text/plain part is from its first line.
    isArchive ? raw : encodePart(['Content-Type: text/plain; charset="utf-8"'], raw),
    encodePart(['Content-Type: text/cloud-config; charset="utf-8"', MERGE_LISTS], config),
  ];
  let boundary = BOUNDARY;
  while (raw.includes(boundary)) boundary += "=";
  const head = `Content-Type: multipart/mixed; boundary="${boundary}"\nMIME-Version: 1.0\n\n`;
  return `${head}${parts.map((part) => `--${boundary}\n${part}\n`).join("")}--${boundary}--\n`;
}
