import type { Downtime } from "../../../model/change.js";
import type { DifferenceKind } from "../../diff.js";
import {
  canHotplug,
  cpusOf,
  freeSlot,
  hasCloudInitDrive,
  isDriveSlot,
  memoryMiBOf,
  nicsOf,
  parseProperties,
  printProperties,
  readDrive,
} from "../read/config.js";
import { type Guest, isUnbuilt } from "../read/guest.js";
import { notesOf } from "../read/notes.js";
import { SNIPPET, withdrawnValues } from "./applied.js";
import { type Editor, type Edits, homeStorage, joined, saved, type Want } from "./editor.js";
import { ipConfigEdits, nicEdits } from "./nics.js";

function needsCloudInit({ vm, nics = [], resolved }: Want, { node }: Guest): boolean {
  const template = resolved.sources[node]?.template;
  const isDeclared =
    vm.cloudInit ??
    resolved.options.snippets ??
    nics.some(({ address, pool, ipv6, dns }) => address ?? pool ?? ipv6 ?? dns);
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

function nameServers(guest: Guest, want: Want): string | null | undefined {
  const { vm, nics = [] } = want;
  const all = [...(vm.cloudInit?.dns ?? []), ...nics.flatMap(({ dns = [] }) => dns)];
  if (all.length > 0) return [...new Set(all)].join(" ");
  return vm.cloudInit?.dns ? null : withdrawnValues(guest, want).cloudInit.nameserver;
}

const addressingEdits: Editor = (guest, want) => {
  if (!hasCloudInitDrive(guest.config) && !needsCloudInit(want, guest)) return {};
  return { ...cloudInitDrive(guest, want), ...ipConfigEdits(guest, want), nameserver: nameServers(guest, want) };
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
    nameserver: nameServers(guest, want),
    ...withdrawnValues(guest, want).cloudInit,
  };
};

const snippetEdits: Editor = (guest, want) => {
  const { snippets } = want.resolved.options;
  const withdrawn = Object.entries(withdrawnValues(guest, want).options).flatMap(([key, value]) =>
    key.startsWith(SNIPPET) ? [[key.slice(SNIPPET.length), value ?? undefined]] : [],
  );
  if (!snippets && withdrawn.length === 0) return {};
  // The first release kept no list of what it applied, and wrote all of `cicustom`.
  const areAllOurs =
    !isUnbuilt(guest) && notesOf(guest.mark).applied === undefined && guest.mark?.digests.driverOptions;
  const declared = Object.entries(snippets ?? {}).filter(([, volid]) => volid !== undefined);
  const all = {
    ...(!areAllOurs && parseProperties(guest.config.cicustom)),
    ...Object.fromEntries([...withdrawn, ...declared]),
  };
  return { ...cloudInitDrive(guest, want), cicustom: printProperties(all) || null };
};

const rawEdits: Editor = (guest, want) => {
  const { config = {} } = want.resolved.options;
  const withdrawn = Object.entries(withdrawnValues(guest, want).options);
  // The sockets are part of `cpus`, which must not change behind the spec's back.
  const edits: Edits = Object.fromEntries(withdrawn.filter(([key]) => !key.startsWith(SNIPPET) && key !== "sockets"));
  if (want.vm.cpuModel !== undefined) delete edits.cpu;
  for (const [key, given] of Object.entries(config)) {
    const value = String(typeof given === "boolean" ? Number(given) : given);
    const present = saved(guest)[key];
    // Sending "storage:1" a second time would allocate a second volume.
    if (present === undefined || !isDriveSlot(key) || readDrive(key, value).kind === "cdrom") edits[key] = value;
  }
  return { ...edits, ...snippetEdits(guest, want) };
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
