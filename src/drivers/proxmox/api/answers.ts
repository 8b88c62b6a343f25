import * as z from "zod/mini";

// Perl does not tell numbers from strings, and neither do the answers.
const scalar = z.union([z.string(), z.number(), z.boolean()]);
const text = z.pipe(scalar, z.transform(String));
const number = z.pipe(z.pipe(scalar, z.transform(Number)), z.number());
const maybeText = z.nullish(text);
const maybeNumber = z.nullish(number);
const names = z.nullish(z.array(text));
// These end up in the paths of later requests.
const nodeName = z.string().check(z.regex(/^[a-z0-9][a-z0-9.-]*$/i));

export const upid = z.string().check(z.regex(/^UPID:[a-z0-9][a-z0-9.-]*:/i));

export const members = z.array(
  z.object({ type: z.string(), name: maybeText, online: maybeNumber, quorate: maybeNumber }),
);

const resource = z.object({
  type: z.string(),
  node: z.nullish(nodeName),
  vmid: maybeNumber,
  name: maybeText,
  status: maybeText,
  template: maybeNumber,
  hastate: maybeText,
  pool: maybeText,
  maxcpu: maybeNumber,
  maxmem: maybeNumber,
  storage: maybeText,
  plugintype: maybeText,
  content: maybeText,
  shared: maybeNumber,
  disk: maybeNumber,
  maxdisk: maybeNumber,
});
export const resources = z.array(resource);
export type Resource = z.infer<typeof resource>;

const live = { status: z.string(), qmpstatus: maybeText, "running-machine": maybeText };
export const nodeGuests = z.array(z.object({ ...live, vmid: number, name: maybeText, template: maybeNumber }));
export const status = z.object({ ...live, ha: z.nullish(z.object({ managed: maybeNumber, state: maybeText })) });
export type Status = z.infer<typeof status>;

export const pending = z.array(
  z.object({ key: z.string(), value: maybeText, pending: maybeText, delete: maybeNumber }),
);
export type PendingRows = z.infer<typeof pending>;

export const task = z.object({ status: z.string(), exitstatus: maybeText });
export const tasks = z.array(z.object({ type: z.string() }));
export const log = z.array(z.object({ t: maybeText }));
export const pools = z.array(z.object({ poolid: text }));
export const volumes = z.array(z.object({ volid: z.string(), size: maybeNumber, ctime: maybeNumber }));
export const bridges = z.array(z.object({ iface: text }));
export const machines = z.array(z.object({ id: text }));
export const nodeStatus = z.object({ cpuinfo: z.object({ model: text, flags: maybeText }) });
export const replications = z.array(z.object({ guest: number, target: text }));
export const haResources = z.array(z.object({ sid: z.string(), state: maybeText, comment: maybeText }));
export const feature = z.object({ hasFeature: maybeNumber });
export const started = z.object({ pid: number });
export const agentWord = z.object({ result: text });

export const snapshots = z.array(
  z.object({
    name: text,
    parent: maybeText,
    description: maybeText,
    snaptime: maybeNumber,
    snapstate: maybeText,
    vmstate: maybeNumber,
  }),
);
export const config = z.pipe(
  z.record(z.string(), z.unknown()),
  z.transform((values) => Object.fromEntries(Object.entries(values).map(([key, value]) => [key, String(value)]))),
);

export const datacenter = z.object({
  "next-id": z.nullish(z.union([z.string(), z.object({ lower: maybeNumber, upper: maybeNumber })])),
});

export const interfaces = z.object({
  result: z.array(
    z.object({
      "hardware-address": maybeText,
      "ip-addresses": z.nullish(z.array(z.object({ "ip-address": z.string() }))),
    }),
  ),
});

const localDisk = z.object({
  volid: z.string(),
  cdrom: maybeNumber,
  is_vmstate: maybeNumber,
  referenced_in_snapshot: z.nullish(z.record(z.string(), z.unknown())),
});
export type LocalDisk = z.infer<typeof localDisk>;

export const preconditions = z.object({
  not_allowed_nodes: z.nullish(z.record(z.string(), z.record(z.string(), z.unknown()))),
  local_disks: z.nullish(z.array(localDisk)),
  local_resources: names,
  "mapped-resources": names,
});
