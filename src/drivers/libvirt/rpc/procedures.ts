import { PROGRAM } from "./packet.js";
import * as xdr from "./xdr.js";

const { bool, bytes, int, list, nothing, optional, string, struct, u64, uint, uuid } = xdr;

/** One call of libvirt's remote protocol. */
export interface Procedure<Args extends unknown[], Result> {
  /** Given unless it is the main program. */
  program?: number;
  number: number;
  /** What it does, to end "could not …". */
  action: string;
  /** Whether a lost reply leaves the outcome unknown. */
  writes: boolean;
  args: xdr.Codecs<Args>;
  result: xdr.Codec<Result>;
}

const procedure =
  (writes: boolean) =>
  <Args extends unknown[], Result>(
    number: number,
    action: string,
    args: [...xdr.Codecs<Args>],
    result: xdr.Codec<Result>,
  ): Procedure<Args, Result> => ({ number, action, writes, args, result });
const read = procedure(false);
const write = procedure(true);
const ofQemu = <Call>(call: Call): Call => ({ ...call, program: PROGRAM.qemu });

/** The daemon finds a domain by its uuid alone. */
export interface DomainRef {
  name: string;
  uuid: string;
  /** -1 while it is stopped, and new at each start. */
  id: number;
}

/** A pool or a network. */
export interface NamedRef {
  name: string;
  uuid: string;
}

export interface VolumeRef {
  pool: string;
  name: string;
  key: string;
}

export interface SnapshotRef {
  name: string;
  domain: DomainRef;
}

/** Typed parameters. A name may come more than once. */
export type Params = [name: string, value: string | number][];

const STRING_PARAM = 7;
const PARAM_TYPES: Record<number, xdr.Codec<string> | xdr.Codec<number>> = {
  1: int,
  2: uint,
  3: u64,
  4: u64,
  5: xdr.double,
  6: int,
  [STRING_PARAM]: string,
};

const params: xdr.Codec<Params> = list({
  write(output, [name, value]) {
    string.write(output, name);
    uint.write(output, typeof value === "string" ? STRING_PARAM : 4);
    if (typeof value === "string") string.write(output, value);
    else u64.write(output, value);
  },
  read(input) {
    const name = string.read(input);
    const codec = PARAM_TYPES[uint.read(input)];
    if (!codec) throw new xdr.MalformedError("a parameter has an unknown type");
    return [name, codec.read(input)];
  },
});

export const paramOf = (values: Params, name: string): number => Number(values.find(([key]) => key === name)?.[1] ?? 0);

const domain = struct<DomainRef>({ name: string, uuid, id: int });
const named = struct<NamedRef>({ name: string, uuid });
const volume = struct<VolumeRef>({ pool: string, name: string, key: string });
const snapshot = struct<SnapshotRef>({ name: string, domain });
const link = struct({ name: string, mac: string });
const maybeText = optional(string);
const flags = uint;

// XDR gives each of the model name's 32 characters a word of its own.
const cpuModel: xdr.Codec<void> = {
  write: (output) => void output.push(Buffer.alloc(128)),
  read: (input) => void input.take(128),
};
const guestInterface = struct({
  name: string,
  mac: maybeText,
  addresses: list(struct({ family: int, address: string, prefix: uint })),
});

/** The calls that the driver makes. Where a result ends in fields that it does not use, they are left unread. */
export const CALL = {
  authList: read(66, "list its ways to log in", [], list(int)),
  authPolkit: read(70, "authorise this user", [], int),
  open: read(1, "open the connection", [maybeText, flags], nothing),
  version: read(157, "tell its version", [], u64),
  capabilities: read(7, "list its capabilities", [], string),
  domainCapabilities: read(
    342,
    "list what guests can have",
    [maybeText, maybeText, maybeText, maybeText, flags],
    string,
  ),
  nodeInfo: read(6, "describe the host", [], struct({ cpuModel, memoryKiB: u64, cpus: int })),
  listNetworks: read(283, "list networks", [int, flags], list(named)),
  networkXml: read(43, "describe a network", [named, flags], string),
  listInterfaces: read(284, "list interfaces", [int, flags], list(link)),
  interfaceXml: read(130, "describe an interface", [link, flags], string),
  listSecrets: read(287, "list secrets", [int, flags], list(struct({ uuid, usageType: int, usage: string }))),
  compareCpu: read(393, "compare a CPU with its own", [maybeText, maybeText, maybeText, maybeText, string, flags], int),

  listDomains: read(273, "list domains", [int, flags], list(domain)),
  domainStats: read(344, "list domains", [list(domain), uint, flags], list(struct({ domain, params }))),
  domainState: read(212, "read a domain's state", [domain, flags], struct({ state: int, reason: int })),
  domainXml: read(14, "read a domain", [domain, flags], string),
  blockInfo: read(194, "measure a disk", [domain, string, flags], struct({ allocation: u64, capacity: u64 })),
  addresses: read(353, "read a guest's addresses", [domain, uint, flags], list(guestInterface)),
  jobStats: read(298, "read a domain's job", [domain, flags], struct({ type: int, params })),
  listSnapshots: read(274, "list snapshots", [domain, int, flags], list(snapshot)),
  snapshotXml: read(186, "describe a snapshot", [snapshot, flags], string),

  askAgent: ofQemu(read(3, "ask the guest agent", [domain, string, int, flags], maybeText)),
  tellAgent: ofQemu(write(3, "pass a command to the guest agent", [domain, string, int, flags], maybeText)),
  tellQemu: ofQemu(write(1, "pass a command to QEMU", [domain, string, flags], string)),

  createSnapshot: write(185, "make the snapshot", [domain, string, flags], snapshot),
  revertToSnapshot: write(192, "restore the snapshot", [snapshot, flags], nothing),
  deleteSnapshot: write(193, "delete the snapshot", [snapshot, flags], nothing),
  define: write(350, "define the domain", [string, flags], domain),
  undefine: write(231, "undefine the domain", [domain, flags], nothing),
  rename: write(358, "rename the domain", [domain, maybeText, flags], int),
  setAutostart: write(29, "set autostart", [domain, bool], nothing),
  setMetadata: write(264, "write metadata", [domain, int, maybeText, maybeText, maybeText, flags], nothing),
  start: write(196, "start the domain", [domain, flags], domain),
  shutdown: write(258, "ask the guest to shut down", [domain, flags], nothing),
  destroy: write(234, "power the domain off", [domain, flags], nothing),
  resume: write(28, "resume the domain", [domain], nothing),
  wake: write(267, "wake the guest", [domain, flags], nothing),
  attachDevice: write(160, "attach the device", [domain, string, flags], nothing),
  blockResize: write(251, "grow the disk", [domain, string, u64, flags], nothing),
  abortJob: write(164, "abort the domain's job", [domain], nothing),

  listPools: read(281, "list pools", [int, flags], list(named)),
  poolXml: read(88, "describe a pool", [named, flags], string),
  startPool: write(76, "open a folder as a pool", [string, flags], named),
  stopPool: write(80, "close the pool", [named], nothing),
  refreshPool: read(83, "refresh a pool", [named, flags], nothing),
  listVolumes: read(282, "list volumes", [named, int, flags], list(volume)),
  volumeInfo: read(98, "measure a volume", [volume], struct({ type: int, capacity: u64 })),
  volumeXml: read(99, "describe a volume", [volume, flags], string),
  createVolume: write(93, "create the volume", [named, string, flags], volume),
  cloneVolume: write(125, "copy the volume", [named, string, volume, flags], volume),
  resizeVolume: write(260, "grow the volume", [volume, u64, flags], nothing),
  deleteVolume: write(94, "delete the volume", [volume, flags], nothing),
  upload: write(208, "take the upload", [volume, u64, u64, flags], nothing),
  download: read(209, "send the volume", [volume, u64, u64, flags], nothing),

  migrateBegin: write(302, "begin the migration", [domain, params, flags], struct({ cookie: bytes, xml: string })),
  migratePrepare: write(303, "take the guest", [params, bytes, flags], struct({ cookie: bytes, uri: maybeText })),
  migratePerform: write(305, "send the guest", [domain, maybeText, params, bytes, flags], bytes),
  migrateFinish: write(306, "finish the migration", [params, bytes, flags, bool], struct({ domain, cookie: bytes })),
  migrateConfirm: write(307, "confirm the migration", [domain, params, bytes, flags, bool], nothing),
};
