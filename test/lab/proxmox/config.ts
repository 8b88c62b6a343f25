import type { Call, Routes } from "./access.js";
import { snapshotsOf } from "./snapshots.js";
import type { Cluster, Guest } from "./state.js";
import {
  badParameters,
  type Config,
  Failure,
  fileOf,
  GIB,
  isCloudInit,
  isDriveKey,
  isPlainCdrom,
  isUnusedKey,
  memoryOf,
  normaliseNic,
  normaliseTags,
  parseProperties,
  parseSize,
  printDrive,
  printSize,
  splitList,
  storageOf,
} from "./syntax.js";
import type { Task } from "./tasks.js";

const CLOUD_INIT = /^(ci(custom|password|type|user|upgrade)|nameserver|searchdomain|sshkeys|ipconfig\d+)$/;
const AT_ONCE = /^(description|name|onboot|protection|shares|startup|tags|migrate_\w+|cpulimit|cpuunits|tablet)$/;
const NUMBERS = /^(cores|sockets|vcpus|onboot|protection|template|numa|balloon|cpuunits|tablet|ciupgrade)$/;
const PRIVILEGES: [RegExp, string][] = [
  [/^(cores|cpu|cpulimit|cpuunits|numa\d*|sockets|vcpus)$/, "CPU"],
  [/^(memory|balloon|shares)$/, "Memory"],
  [/^(acpi|hotplug|kvm|machine|scsihw|smbios1|tablet|vga|watchdog|serial\d+|hostpci\d+|usb\d+|rng0)$/, "HWType"],
  [/^(agent|bios|description|keyboard|localtime|name|onboot|ostype|protection|startup|template|tags)$/, "Options"],
  [/^net\d+$/, "Network"],
  [/^vmstate$/, "Disk"],
  [/^(boot|bootdisk|efidisk0|tpmstate0|(unused|ide|sata|scsi|virtio)\d+)$/, "Disk"],
  [CLOUD_INIT, "Cloudinit"],
];

export function needBridge(call: Call, nic: string): void {
  call.need(`/sdn/zones/localnetwork/${parseProperties(nic).bridge}`, "SDN.Use");
}

function checkRights(call: Call, key: string, value = ""): void {
  const area = PRIVILEGES.find(([pattern]) => pattern.test(key))?.[1];
  if (!area) throw new Failure(`only root can set '${key}' config`);
  const path = `/vms/${call.vmid}`;
  if (isDriveKey(key) && (isCloudInit(value) || isPlainCdrom(value))) call.need(path, "VM.Config.CDROM");
  else call.need(path, `VM.Config.${area}`);
  if (key === "startup") call.need("/", "Sys.Modify");
  if (/^(hostpci|usb)\d+$/.test(key) && value) {
    const { mapping } = parseProperties(value);
    if (!mapping) throw new Failure(`only root can set '${key}' config for non-mapped devices`);
    call.need(`/mapping/${key.startsWith("usb") ? "usb" : "pci"}/${mapping}`, "Mapping.Use");
  }
  if (area === "Network" && value) needBridge(call, value);
  if (isDriveKey(key) && /:([\d.]+|cloudinit)$/.test(fileOf(value))) {
    call.need(`/storage/${storageOf(value)}`, "Datastore.AllocateSpace");
  }
}

const virtualSize = (image: Buffer): number =>
  image.toString("latin1", 0, 3) === "QFI" ? Number(image.readBigUInt64BE(24)) : image.length;

/** A value as it is stored. For a drive, this allocates what it asks for. */
export function materialise(cluster: Cluster, guest: Guest, key: string, value: string): string {
  if (/^net\d+$/.test(key)) return normaliseNic(value);
  if (key === "tags") return normaliseTags(value);
  if (key === "description") return value.trimEnd();
  if (!isDriveKey(key) || isPlainCdrom(value)) return value;
  const { "import-from": source, ...drive } = parseProperties(value);
  const { node, vmid } = guest;
  if (drive.file!.startsWith("/")) return value;
  const [storage = "", name = ""] = fileOf(value).split(":");
  if (name === "cloudinit") {
    const other = Object.entries({ ...guest.config, ...guest.pending }).find(([, text]) => isCloudInit(text));
    if (other) throw new Failure(`${key} - cloud-init drive is already attached at '${other[0]}'`);
    const { volid } = cluster.allocate(`${storage}:vm-${vmid}-cloudinit`, node, vmid, 4 * 2 ** 20);
    return printDrive({ ...drive, file: volid, media: "cdrom" });
  }
  const upload = cluster.uploadsOn(node).find(({ volid }) => volid === source);
  if (source && !upload) throw new Failure(`cannot import from '${source}' - no such volume`);
  const bytes = /^(efidisk|tpmstate)/.test(key) ? 4 * 2 ** 20 : upload ? virtualSize(upload.data) : Number(name) * GIB;
  // A template's new volume becomes a base image, even if the same write removes the flag.
  const freeName = (): string =>
    cluster.freeName(storage, node, vmid).replace(":vm-", guest.config.template ? ":base-" : ":vm-");
  const volume = /^\d+(\.\d+)?$/.test(name)
    ? cluster.allocate(freeName(), node, vmid, bytes, upload && guest.config.name)
    : cluster.volume(fileOf(value), node);
  if (!volume) throw new Failure(`volume '${fileOf(value)}' does not exist`);
  if (upload) volume.data = upload.data.toString("latin1");
  return printDrive({ ...drive, file: volume.volid, size: printSize(volume.bytes) });
}

export function addUnused({ config }: Guest, volid: string): void {
  let index = 0;
  while (config[`unused${index}`]) index++;
  config[`unused${index}`] = volid;
}

function deallocate(cluster: Cluster, guest: Guest, volid: string): void {
  if (snapshotsOf(guest, volid).length > 0) {
    throw new Failure(`unable to delete '${volid}' - volume is still in use (snapshot?)`);
  }
  cluster.free(guest, volid);
}

function detach(cluster: Cluster, guest: Guest, drive: string, destroy: boolean): void {
  const volid = fileOf(drive);
  if (isPlainCdrom(drive)) return;
  if (destroy || isCloudInit(drive)) deallocate(cluster, guest, volid);
  else if (cluster.volume(volid, guest.node)?.owner === guest.vmid) addUnused(guest, volid);
}

export function forgetHibernation(cluster: Cluster, guest: Guest): void {
  cluster.free(guest, guest.config.vmstate ?? "");
  delete guest.config.vmstate;
  delete guest.config.lock;
}

function forgetReattached({ config, pending }: Guest): void {
  const drives = [...Object.entries(config), ...Object.entries(pending)].filter(([key]) => isDriveKey(key));
  for (const [key, volid] of Object.entries(config)) {
    if (isUnusedKey(key) && drives.some(([, drive]) => fileOf(drive) === volid)) delete config[key];
  }
}

/** Whether a running VM takes this change now. */
function plugs(guest: Guest, key: string, value: string | undefined): boolean {
  if (AT_ONCE.test(key) || CLOUD_INIT.test(key)) return true;
  const hotplug = guest.config.hotplug ?? "1";
  const features = splitList(hotplug === "1" ? "network,disk,usb" : hotplug);
  const old = guest.config[key];
  const isNic = /^net\d+$/.test(key);
  const device = (nic = ""): string => `${nic.split(",")[0]} ${parseProperties(nic).mtu}`;
  if (isNic && old && value && device(old) === device(value)) return true;
  if (key === "memory") return features.includes("memory");
  if (!(isNic ? features.includes("network") : /^(scsi|virtio)\d/.test(key) && features.includes("disk"))) return false;
  if (old && guest.refusesUnplug) throw new Failure(`error on hot-unplugging device '${key}' - still busy in guest?`);
  return true;
}

/** Applies what is pending: all of it on a stopped VM, and what can be plugged of `selection` on a running one. */
export function applyPending(cluster: Cluster, guest: Guest, selection?: string[]): Config {
  const errors: Config = {};
  for (const key of [...guest.pendingDelete.keys(), ...Object.keys(guest.pending)]) {
    const [old, value] = [guest.config[key], guest.pending[key]];
    try {
      if (guest.status !== "stopped" && !(selection?.includes(key) && plugs(guest, key, value))) continue;
      if (old && isDriveKey(key) && fileOf(old) !== fileOf(value)) {
        detach(cluster, guest, old, guest.pendingDelete.get(key) ?? false);
      }
    } catch (error) {
      const what = guest.status === "stopped" ? `unable to apply pending change ${key} :` : "hotplug problem -";
      errors[key] = `${what} ${(error as Error).message}`;
      continue;
    }
    if (value === undefined) delete guest.config[key];
    else guest.config[key] = value;
    delete guest.pending[key];
    guest.pendingDelete.delete(key);
  }
  forgetReattached(guest);
  return errors;
}

function loadChecked({ cluster, node, vmid, params }: Call): Guest {
  if (params.digest && params.digest !== cluster.digest(cluster.load(node, vmid))) {
    throw new Failure("checksum mismatch (file change by other user?)");
  }
  return cluster.loadUnlocked(node, vmid, splitList(params.delete).includes("vmstate") ? "suspended" : undefined);
}

function removeKey(cluster: Cluster, guest: Guest, key: string, force: boolean): void {
  const value = guest.config[key] ?? guest.pending[key];
  if (value === undefined) return;
  if ((isDriveKey(key) || isUnusedKey(key)) && guest.config.protection === "1") {
    throw new Failure(`can't remove drive '${key}' - protection mode enabled`);
  }
  if (isDriveKey(key) && guest.pending[key]) detach(cluster, guest, guest.pending[key], false);
  delete guest.pending[key];
  const order = splitList((guest.pending.boot ?? guest.config.boot)?.replace("order=", ""));
  if (order.includes(key)) {
    const rest = order.filter((device) => device !== key);
    guest.pending.boot = rest.length > 0 ? `order=${rest.join(";")}` : " ";
  }
  if (key === "vmstate") forgetHibernation(cluster, guest);
  else if (isUnusedKey(key)) {
    deallocate(cluster, guest, value);
    delete guest.config[key];
  } else if (key in guest.config) guest.pendingDelete.set(key, force);
}

/** Makes the early checks of a config write, and returns the write. */
function prepareUpdate(call: Call): () => void {
  const {
    node: _node,
    vmid: _vmid,
    digest: _digest,
    delete: deleted,
    revert,
    force,
    skiplock,
    ...values
  } = call.params;
  const { cluster } = call;
  const removals = splitList(deleted);
  if (skiplock) throw badParameters({ skiplock: "Only root may use this option." });
  if (!deleted && !revert && Object.keys(values).length === 0) throw new Failure("no options specified");
  const both = removals.find((key) => key in values);
  if (both) throw badParameters({ delete: `you can't use '-${both}' and -delete ${both}' at the same time` });
  const keyLines = decodeURIComponent(values.sshkeys ?? "").split("\n");
  if (keyLines.some((line) => line && !/(^|\s)(ssh|ecdsa|sk)-\S+ AAAA/.test(line))) {
    throw new Failure("SSH public key validation error");
  }
  for (const key of removals) checkRights(call, key);
  for (const [key, value] of Object.entries(values)) checkRights(call, key, value);
  const { config, pending } = loadChecked(call);
  const merged = { ...config, ...pending, ...values };
  if ((values.memory || values.balloon) && Number(merged.balloon ?? 0) > memoryOf(merged)) {
    throw new Failure("balloon value too large (must be smaller than assigned memory)");
  }

  return () => {
    const guest = loadChecked(call);
    cluster.needWritable(guest);
    for (const key of splitList(revert)) {
      if (isDriveKey(key) && guest.pending[key]) detach(cluster, guest, guest.pending[key], false);
      delete guest.pending[key];
      guest.pendingDelete.delete(key);
    }
    for (const key of removals) removeKey(cluster, guest, key, force === "1");
    for (const [key, value] of Object.entries(values)) {
      const missing = key === "boot" && splitList(value.replace("order=", "")).find((device) => !(device in merged));
      if (missing) throw new Failure(`invalid bootorder: device '${missing}' does not exist'`);
      if (isDriveKey(key) && guest.pending[key]) detach(cluster, guest, guest.pending[key], false);
      guest.pending[key] = materialise(cluster, guest, key, value);
      guest.pendingDelete.delete(key);
      if (guest.pending[key] === guest.config[key]) delete guest.pending[key];
    }
    const errors = applyPending(cluster, guest, [...removals, ...Object.keys(values)]);
    if (Object.keys(errors).length > 0) throw badParameters(errors);
  };
}

function shown(key: string, value: string | undefined): string | number | undefined {
  if (value === undefined) return undefined;
  return key === "cipassword" ? "**********" : NUMBERS.test(key) ? Number(value) : value;
}

function read(call: Call): Guest {
  call.need(`/vms/${call.vmid}`, "VM.Audit");
  return call.cluster.load(call.node, call.vmid);
}

function resize(call: Call): void {
  const guest = loadChecked(call);
  const { disk = "", size = "" } = call.params;
  const drive = guest.config[disk];
  if (!drive) throw new Failure(`disk '${disk}' does not exist`);
  call.need(`/storage/${storageOf(drive)}`, "Datastore.AllocateSpace");
  const volume = call.cluster.volume(fileOf(drive), guest.node)!;
  const bytes = parseSize(size) + (size.startsWith("+") ? volume.bytes : 0);
  if (bytes < volume.bytes) throw new Failure("shrinking disks is not supported");
  if (bytes === volume.bytes) return;
  call.cluster.needWritable(guest);
  volume.bytes = bytes;
  guest.config[disk] = printDrive({ ...parseProperties(drive), size: printSize(bytes) });
}

/** Forks a task that holds the VM's file lock while it works. */
export function forkLocked(call: Call, type: string, work: (task: Task) => void): string {
  const { cluster, node, vmid } = call;
  return cluster.tasks.fork(call, type, vmid, ({ task, stage }) =>
    cluster.withFileLock(node, vmid, () => stage("work").then(() => work(task))),
  );
}

export const configRoutes: Routes = {
  "GET /nodes/{node}/qemu/{vmid}/config": (call) => {
    const guest = read(call);
    const current = call.params.current === "1";
    const entries = Object.entries(current ? guest.config : { ...guest.config, ...guest.pending });
    const kept = entries.filter(([key]) => current || !guest.pendingDelete.has(key));
    const values = Object.fromEntries(kept.map(([key, value]) => [key, shown(key, value)]));
    return { ...values, digest: call.cluster.digest(guest) };
  },
  "GET /nodes/{node}/qemu/{vmid}/pending": (call) => {
    const guest = read(call);
    const rows = Object.keys({ ...guest.config, ...guest.pending }).map((key) => ({
      key,
      value: shown(key, guest.config[key]),
      pending: shown(key, guest.pending[key]),
      delete: guest.pendingDelete.has(key) ? Number(guest.pendingDelete.get(key)) + 1 : undefined,
    }));
    return [...rows, { key: "digest", value: call.cluster.digest(guest) }];
  },
  "PUT /nodes/{node}/qemu/{vmid}/config": (call) =>
    call.cluster.withFileLock(call.node, call.vmid, prepareUpdate(call)),
  "POST /nodes/{node}/qemu/{vmid}/config": (call) => forkLocked(call, "qmconfig", prepareUpdate(call)),
  "PUT /nodes/{node}/qemu/{vmid}/resize": (call) => {
    call.need(`/vms/${call.vmid}`, "VM.Config.Disk");
    return forkLocked(call, "resize", () => resize(call));
  },
};
