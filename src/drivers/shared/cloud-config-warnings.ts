import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { isPlainObject } from "../../base/json.js";
import type { DesiredCloudInit, DesiredVm } from "../../model/desired.js";
import { isForeignUserData, rawUserData, readCloudConfig, settingsOf } from "./cloud-config.js";

type Config = Record<string, unknown>;

const FIELDS: Record<string, string> = {
  hostname: "hostname",
  fqdn: "hostname",
  user: "user",
  ssh_authorized_keys: "sshKeys",
  manage_resolv_conf: "dns",
  resolv_conf: "dns",
};

const fieldsOf = (keys: string[]): string => [...new Set(keys.map((key) => `cloudInit.${FIELDS[key]}`))].join(", ");

/** Whether merging keeps `ours` beside `theirs`: lists are joined, and otherwise theirs wins. */
function survives(ours: unknown, theirs: unknown): boolean {
  if (theirs === undefined || (Array.isArray(ours) && Array.isArray(theirs))) return true;
  if (!isPlainObject(ours) || !isPlainObject(theirs)) return isDeepStrictEqual(ours, theirs);
  return Object.entries(ours).every(([key, value]) => survives(value, theirs[key]));
}

// Only a list can have the default user added to it.
const strandsKeys = (settings: Config, { users, user }: Config): boolean =>
  Boolean(settings.ssh_authorized_keys && !settings.user && !user) &&
  users !== undefined &&
  !Array.isArray(users) &&
  !/\bdefault\b/.test(isPlainObject(users) ? Object.keys(users).join() : String(users));

function reformats({ fs_setup: fileSystems, disk_setup: disks }: Config): boolean {
  const entries = [fileSystems, disks].flatMap((it) => (typeof it === "object" && it ? Object.values(it) : []));
  return entries.some((it) => isPlainObject(it) && (it.overwrite === true || /^none$/i.test(String(it.partition))));
}

/** What a plan must say of `renderUserData(cloudInit)`. Pass `cloudInit` where the driver renders only some fields. */
export function userDataWarnings(vm: DesiredVm, cloudInit = vm.cloudInit): string[] {
  const raw = rawUserData(cloudInit);
  const settings = settingsOf(cloudInit ?? {});
  const keys = Object.keys(settings);
  if (raw === undefined || (keys.length === 0 && !vm.disks?.length)) return [];
  if (isForeignUserData(raw) && keys.length > 0) {
    return [
      `The user data of ${vm.name} is not cloud-init's, so it is passed unchanged, without ${fieldsOf(keys)}. Set that in the user data itself, or start it with "#cloud-config" if it is meant for cloud-init.`,
    ];
  }
  const config = readCloudConfig(raw) ?? {};
  const overruled = keys.filter((key) => !survives(settings[key], config[key]));
  return [
    overruled.length > 0 && `The user data of ${vm.name} overrules ${fieldsOf(overruled)}. Set it in one place.`,
    strandsKeys(settings, config) &&
      `The user data of ${vm.name} drops the default user, so cloudInit.sshKeys reach no account. Write "users" as a list, or declare cloudInit.user.`,
    Boolean(vm.disks?.length && reformats(config)) &&
      `The user data of ${vm.name} formats a disk whatever it holds, and runs again after a new image or seed. Use "partition: auto" and "overwrite: false" to keep its data.`,
  ].filter((warning) => warning !== false);
}

/** Short digests of the keys without their comments, for a driver that cannot read back which keys a VM was given. */
export function keyDigests(keys: DesiredCloudInit["sshKeys"] = []): string[] {
  const bodyOf = (key: string): string => /\bAAAA[\w+/]+/.exec(key)?.[0] ?? key;
  return keys.map((key) => createHash("sha256").update(bodyOf(key)).digest("hex").slice(0, 8));
}

/**
 * For a change of `cloudInit` that keeps the root disk, since cloud-init only ever adds keys. `earlier` is `keyDigests`
 * of the keys that the VM was given, or `undefined` if they are not known.
 */
export function removedKeyWarnings(vm: DesiredVm, earlier: readonly string[] | undefined): string[] {
  const wanted = keyDigests(vm.cloudInit?.sshKeys);
  if (earlier?.every((digest) => wanted.includes(digest))) return [];
  const which = earlier ? "The SSH key that was" : "Any SSH key that is";
  return [
    `${which} removed from cloudInit.sshKeys can still log in to ${vm.name}, since cloud-init only adds keys. Delete it from authorized_keys in the guest, or give the VM a new image.`,
  ];
}
