import { isDriveSlot, parseProperties, readDrive } from "../read/config.js";
import type { Guest } from "../read/guest.js";
import { notesOf, readValues, type Values } from "../read/notes.js";
import type { Edits, Want } from "./editor.js";

// A key that Drover has set goes back to its earlier value when it leaves the spec. Deleting it instead would also
// undo the template's choice, such as the SCSI controller that the guest boots from.

export const SNIPPET = "cicustom.";
const CLOUD_INIT_KEY = /^(ciuser|sshkeys|searchdomain|nameserver)$/;
const LONGEST_NOTE = 600;

export const isSecretKey = (key: string): boolean => /^(cipassword|args|sshkeys)$/.test(key);

function declaredKeys({ vm: { cloudInit = {} }, nics = [], resolved }: Want): string[] {
  const { config = {}, snippets = {} } = resolved.options;
  const holdsData = (key: string): boolean => isDriveSlot(key) && readDrive(key, String(config[key])).kind !== "cdrom";
  const { user, sshKeys, searchDomains, dns = nics.find((nic) => nic.dns)?.dns } = cloudInit;
  const given = (values: object): string[] =>
    Object.entries(values).flatMap(([key, value]) => (value === undefined ? [] : [key]));
  return [
    ...given({ ciuser: user, sshkeys: sshKeys, searchdomain: searchDomains, nameserver: dns }),
    ...given(snippets).map((kind) => SNIPPET + kind),
    ...given(config).filter((key) => !holdsData(key)),
  ];
}

/** A field that is left out as a whole is not managed, so nothing in it is withdrawn. */
function isManaged(key: string, { vm, nics, mark }: Want): boolean {
  if (!CLOUD_INIT_KEY.test(key)) return vm.driverOptions.proxmox !== undefined;
  if (key !== "nameserver") return vm.cloudInit !== undefined;
  return Boolean((vm.cloudInit || !mark.digests.cloudInit) && (nics || !mark.digests.addressing));
}

/** The earlier values of the keys that have left the spec. A snippet's key is {@link SNIPPET} and its kind. */
export function withdrawnValues(guest: Guest, want: Want): { cloudInit: Values; options: Values } {
  const declared = declaredKeys(want);
  const left = Object.entries(readValues(notesOf(guest.mark).applied)).filter(
    ([key]) => !declared.includes(key) && isManaged(key, want),
  );
  return {
    cloudInit: Object.fromEntries(left.filter(([key]) => CLOUD_INIT_KEY.test(key))),
    options: Object.fromEntries(left.filter(([key]) => !CLOUD_INIT_KEY.test(key))),
  };
}

/** The note to write along with `edits`. */
export function appliedWith(guest: Guest, want: Want, edits: Edits): string {
  const applied = readValues(notesOf(guest.mark).applied);
  const snippets: Record<string, unknown> = { ...want.resolved.options.snippets };
  for (const key of declaredKeys(want).filter((each) => !(each in applied))) {
    const kind = key.startsWith(SNIPPET) ? key.slice(SNIPPET.length) : undefined;
    if (kind === undefined && !(key in edits)) continue;
    const present = kind === undefined ? guest.config[key] : parseProperties(guest.config.cicustom)[kind];
    const earlier = isSecretKey(key) || (kind && present === snippets[kind]) ? null : (present ?? null);
    if (JSON.stringify({ ...applied, [key]: earlier }).length <= LONGEST_NOTE) applied[key] = earlier;
  }
  return JSON.stringify(applied);
}

/** The note once the change is through. */
export function appliedAtRest(guest: Guest, want: Want): string | undefined {
  const { applied } = notesOf(guest.mark);
  const { cloudInit, options } = withdrawnValues(guest, want);
  const kept = Object.entries(readValues(applied)).filter(([key]) => !(key in cloudInit || key in options));
  return applied && JSON.stringify(Object.fromEntries(kept));
}
