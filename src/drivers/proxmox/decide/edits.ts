import { isIPv6 } from "node:net";
import type { Downtime } from "../../../model/change.js";
import type { DifferenceKind } from "../../diff.js";
import type { Wanted, WantedNic } from "../../driver.js";
import {
  canHotplug,
  cpusOf,
  freeSlot,
  hasCloudInitDrive,
  ipConfigKey,
  isDriveSlot,
  memoryMiBOf,
  type Nic,
  nicsOf,
  parseProperties,
  printNic,
  printProperties,
  readDrive,
} from "../read/config.js";
import { type Guest, isUnbuilt, orderedNicsOf, rootOf } from "../read/guest.js";
import type { Resolved } from "./resolve.js";

/** Values to write, with `null` for a key to remove. */
export type Edits = Record<string, string | null>;

type Want = Wanted<Resolved>;
type Editor = (guest: Guest, want: Want) => Record<string, string | null | undefined>;

/** The storage for volumes that name none of their own. */
export function homeStorage(guest: Guest, { vm, resolved }: Want): string {
  const source = resolved.sources[guest.node];
  return vm.storage ?? rootOf(guest)?.storage ?? source?.template.root.storage ?? "";
}

const saved = ({ config, pending }: Guest): Guest["config"] =>
  Object.fromEntries(Object.entries({ ...pending, ...config }).map(([key, value]) => [key, value ?? ""]));

const joined = (list: readonly string[] | undefined, separator: string): string | null | undefined =>
  list && (list.join(separator) || null);

/** Each wanted interface with the device that it is now, or a new one. A new VM's are numbered from 0. */
function pairNics(guest: Guest, { nics = [] }: Want): { wanted: WantedNic; device: Nic }[] {
  const present = orderedNicsOf(guest);
  const taken = { ...guest.config };
  return nics.map((wanted, index) => {
    const device = isUnbuilt(guest) ? present.find(({ slot }) => slot === `net${index}`) : present[index];
    const slot = isUnbuilt(guest) ? `net${index}` : (device?.slot ?? freeSlot(taken, "net", 32) ?? "net32");
    taken[slot] = "";
    return {
      wanted,
      device: device ?? { slot, model: "virtio", mac: "", bridge: "", vlan: undefined, mtu: undefined, rest: {} },
    };
  });
}

const nicEdits: Editor = (guest, want) => {
  const edits: Edits = {};
  if (!want.nics) {
    // A VM that is rebuilt around its kept disks has lost the interfaces that it once inherited.
    const template =
      isUnbuilt(guest) && nicsOf(guest.config).length === 0 && want.resolved.sources[guest.node]?.template;
    for (const nic of template ? nicsOf(template.config) : []) edits[nic.slot] = printNic({ ...nic, mac: "" });
    return edits;
  }
  const pairs = pairNics(guest, want);
  for (const { slot, mac } of nicsOf(guest.config)) {
    const isOurs = isUnbuilt(guest) || guest.mark?.nics.some((nic) => nic.mac === mac);
    if (isOurs && !pairs.some(({ device }) => device.slot === slot))
      Object.assign(edits, { [slot]: null, [ipConfigKey(slot)]: null });
  }
  for (const { wanted, device } of pairs) {
    const text = printNic({
      ...device,
      bridge: wanted.network,
      mac: wanted.mac,
      vlan: wanted.vlan,
      mtu: wanted.mtu ?? device.mtu,
    });
    if (text !== printNic(device)) edits[device.slot] = text;
  }
  return edits;
};

function needsCloudInit({ vm, nics = [], resolved }: Want, { node }: Guest): boolean {
  const template = resolved.sources[node]?.template;
  const isDeclared =
    vm.cloudInit ?? resolved.options.snippets ?? nics.some(({ address, pool, dns }) => address ?? pool ?? dns);
  return Boolean(isDeclared) || (template !== undefined && hasCloudInitDrive(template.config));
}

const cloudInitDrive: Editor = (guest, want) => {
  const raw = Object.fromEntries(
    Object.entries(want.resolved.options.config ?? {}).map(([key, value]) => [key, String(value)]),
  );
  const taken = { ...saved(guest), ...raw };
  if (hasCloudInitDrive(taken) || !needsCloudInit(want, guest)) return {};
  const slot = freeSlot(taken, "ide", 3, 2) ?? freeSlot(taken, "ide", 4) ?? freeSlot(taken, "sata", 6) ?? "ide2";
  return { [slot]: `${homeStorage(guest, want)}:cloudinit` };
};

function nameServers({ vm, nics = [] }: Want): string | null | undefined {
  const all = [...(vm.cloudInit?.dns ?? []), ...nics.flatMap(({ dns = [] }) => dns)];
  return joined(all.length > 0 ? [...new Set(all)] : vm.cloudInit?.dns, " ");
}

function ipConfig({ address, prefixLength, gateway, pool }: WantedNic): string {
  // While planning, a pool has not yet given its address.
  if (address === undefined) return pool === undefined ? "ip=dhcp" : `ip=(from ${pool})`;
  const cidr = `${address}/${prefixLength}`;
  return printProperties(isIPv6(address) ? { ip6: cidr, gw6: gateway } : { ip: cidr, gw: gateway });
}

const addressingEdits: Editor = (guest, want) => {
  if (!hasCloudInitDrive(guest.config) && !needsCloudInit(want, guest)) return {};
  const addresses = pairNics(guest, want).map(({ wanted, device }) => [ipConfigKey(device.slot), ipConfig(wanted)]);
  return { ...cloudInitDrive(guest, want), ...Object.fromEntries(addresses), nameserver: nameServers(want) };
};

const cloudInitEdits: Editor = (guest, want) => {
  const { user, sshKeys, searchDomains } = want.vm.cloudInit ?? {};
  const keys = joined(
    sshKeys?.map((key) => key.trim()),
    "\n",
  );
  return {
    ...cloudInitDrive(guest, want),
    ciuser: user,
    // Proxmox wants this one encoded a second time.
    sshkeys: keys && encodeURIComponent(keys),
    searchdomain: joined(searchDomains, " "),
    nameserver: nameServers(want),
  };
};

const rawEdits: Editor = (guest, want) => {
  const { config = {}, snippets } = want.resolved.options;
  const edits: Edits = {};
  for (const [key, given] of Object.entries(config)) {
    const value = String(typeof given === "boolean" ? Number(given) : given);
    const present = saved(guest)[key];
    // Sending "storage:1" a second time would allocate a second volume.
    if (present === undefined || !isDriveSlot(key) || readDrive(key, value).kind === "cdrom") edits[key] = value;
  }
  if (!snippets) return edits;
  return { ...edits, ...cloudInitDrive(guest, want), cicustom: printProperties(snippets) || null };
};

const cpuEdits: Editor = ({ config, pending }, { vm: { cpus }, resolved }) => {
  if (cpus === undefined) return {};
  const raw = resolved.options.config?.sockets;
  const present = Number(config.sockets ?? 1);
  if (cpus === cpusOf(config) && Number(raw ?? present) === present) {
    return Object.fromEntries(
      ["sockets", "cores", "vcpus"].map((key) => [key, key in pending ? (config[key] ?? null) : undefined]),
    );
  }
  const sockets = Number(raw ?? (cpus % present === 0 ? present : 1));
  return {
    sockets: sockets === present && !("sockets" in pending) ? undefined : String(sockets),
    cores: String(cpus / sockets),
    vcpus: null,
  };
};

const memoryEdits: Editor = ({ config }, { vm: { memoryMiB }, resolved }) => {
  if (memoryMiB === undefined) return {};
  if (memoryMiB === memoryMiBOf(config)) return { memory: config.memory ?? null };
  // Proxmox refuses a balloon target above the memory.
  const isBalloonTooLarge = Number(config.balloon) > memoryMiB && resolved.options.config?.balloon === undefined;
  return { memory: String(memoryMiB), balloon: isBalloonTooLarge ? String(memoryMiB) : undefined };
};

const firmwareEdits: Editor = (guest, want) => {
  const isUefi = guest.config.bios === "ovmf";
  const wantsUefi = want.vm.firmware === undefined ? isUefi : want.vm.firmware === "uefi";
  const lacksVariables = wantsUefi && !saved(guest).efidisk0 && want.resolved.options.config?.efidisk0 === undefined;
  return {
    bios: wantsUefi === isUefi ? want.vm.firmware && (guest.config.bios ?? null) : wantsUefi ? "ovmf" : "seabios",
    efidisk0: lacksVariables ? `${homeStorage(guest, want)}:1,efitype=4m` : undefined,
  };
};

const EDITORS = {
  name: (_guest, { vm }) => ({ name: vm.name }),
  tags: (_guest, { vm }) => ({ tags: joined(vm.tags, ";") }),
  autostart: (_guest, { vm }) => ({ onboot: vm.autostart === undefined ? undefined : String(Number(vm.autostart)) }),
  cpus: cpuEdits,
  memory: memoryEdits,
  cpuModel: ({ config }, { vm }) => ({
    cpu: vm.cpuModel && printProperties({ ...parseProperties(config.cpu, "cputype"), cputype: vm.cpuModel }, "cputype"),
  }),
  firmware: firmwareEdits,
  "nic-added": nicEdits,
  "nic-changed": nicEdits,
  "nic-removed": nicEdits,
  addressing: addressingEdits,
  cloudInit: cloudInitEdits,
  driverOptions: rawEdits,
} satisfies Partial<Record<DifferenceKind, Editor>>;

export const EDITABLE = Object.keys(EDITORS) as DifferenceKind[];

/** The configuration keys to write for these kinds of difference. Disks are handled apart. */
export function editsFor(guest: Guest, want: Want, kinds: Iterable<DifferenceKind>): Edits {
  const editors: Partial<Record<DifferenceKind, Editor>> = EDITORS;
  const edits: Edits = {};
  for (const kind of kinds) {
    for (const [key, value] of Object.entries(editors[kind]?.(guest, want) ?? {})) {
      // Writing the running value again withdraws a pending one.
      if (value !== undefined && (value !== (guest.config[key] ?? null) || key in guest.pending)) edits[key] = value;
    }
  }
  return edits;
}

const WITHOUT_EFFECT =
  /^(name|tags|onboot|protection|startup|hookscript|shares|migrate_(speed|downtime)|vmstatestorage)$/;

/** What one edit costs a running guest. Cloud-init reads its keys only at a boot. */
export function costOf(guest: Guest, key: string, value: string | null): Downtime {
  const { config, pending } = guest;
  if (WITHOUT_EFFECT.test(key) || value === (config[key] ?? null)) return "none";
  if (/^(cpulimit|cpuunits)$/.test(key) || (key.startsWith("ipconfig") && value === null)) return "live";
  if (!/^net\d+$/.test(key) || key in pending) return "restart";
  const [before, after] = [config[key], value].map((text) => nicsOf(text ? { [key]: text } : {})[0]);
  const isSameDevice = before?.mac === after?.mac && before?.mtu === after?.mtu;
  return isSameDevice || canHotplug(config, "network") ? "live" : "restart";
}
