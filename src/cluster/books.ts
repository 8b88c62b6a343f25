import * as z from "zod/mini";
import { type RecordSet, recordSet } from "../identity/records.js";
import type { Store } from "../identity/store.js";
import type { Mark } from "../model/mark.js";
import { formatOfMark } from "../model/mark-format.js";
import { markSchema } from "../model/mark-schema.js";
import type { FleetState, Outage, Reservation, VmRecord } from "../plan/state/world.js";
import { type StoredEntry, storedEntrySchema } from "./history/entry.js";

const text = z.string();
const number = z.number();

const vmRecordSchema: z.ZodMiniType<VmRecord> = z.object({
  keys: z.array(text),
  name: text,
  driver: text,
  id: z.optional(text),
  host: z.nullable(text),
  created: z.boolean(),
  cpus: number,
  memoryMiB: number,
  mark: markSchema,
  claims: z.array(z.object({ pool: text, key: text })),
  takeover: z.optional(text),
  abandons: z.optional(text),
  isRemade: z.optional(z.boolean()),
});

const outageSchema: z.ZodMiniType<Outage> = z.object({
  silentSince: z.optional(number),
  fencedBy: z.optional(z.enum(["fence", "word"])),
  outdated: z.record(text, number),
});

const fleetStateSchema: z.ZodMiniType<FleetState> = z.object({
  wholeOn: z.array(text),
  keys: z.optional(z.array(text)),
  handsOff: z.optional(z.array(text)),
  snapshotRun: z.optional(z.object({ call: text, id: text })),
  restart: z.optional(z.object({ selection: text, id: z.optional(text), generations: z.record(text, number) })),
});

const reservationSchema: z.ZodMiniType<Reservation> = z.object({
  uid: text,
  driver: text,
  host: z.nullable(text),
  id: z.optional(text),
  cpus: number,
  memoryMiB: number,
  hostDiskMiB: number,
  nics: z.optional(
    z.array(z.object({ network: text, vlan: z.optional(number), mac: z.optional(text), addresses: z.array(text) })),
  ),
});

/** How far a maintenance run has come with one host. */
export interface HostProgress {
  /** `worked`: the user's function has returned. */
  phase: "draining" | "worked" | "done";
  /** The VMs that ran on the host and did not move, to be started again afterwards. */
  staying: { fleet: string; uid: string }[];
}

const hostProgressSchema: z.ZodMiniType<HostProgress> = z.object({
  phase: z.enum(["draining", "worked", "done"]),
  staying: z.array(z.object({ fleet: text, uid: text })),
});

/** The cluster's records in the store. `docs/identity.md` describes each. */
export interface Books {
  /** One fleet's VMs by uid, or every fleet's. */
  vms(fleet?: string): RecordSet<VmRecord>;
  /** By fleet. */
  fleets: RecordSet<FleetState>;
  /** By uid, the id of the unfinished restart that a VM is through. */
  restarted(fleet: string): RecordSet<string>;
  /** By the fleet whose lock covers them. */
  reservations: RecordSet<Reservation[]>;
  /** By host. `by` names the maintenance run that set it. */
  cordons: RecordSet<{ by?: string }>;
  /** By host. */
  outages: RecordSet<Outage>;
  /** One maintenance run's hosts, by name. */
  maintenance(runId: string): RecordSet<HostProgress>;
  /** By `driver/id`. */
  disowned: RecordSet<Mark>;
  /** By the entry's id, modulo the most that are kept. */
  history: RecordSet<StoredEntry>;
  /** `count`, the id of the latest entry. */
  historyCount: RecordSet<number>;
  /** `store-id`, and `round-robin`, the host that it used last. */
  values: RecordSet<string>;
}

const hasNewMark = ({ mark }: { mark: Mark }): boolean => formatOfMark(mark) > 1;

export function openBooks(store: Store): Books {
  return {
    vms: (fleet) =>
      recordSet(store, `fleets/vms/${fleet === undefined ? "" : `${encodeURIComponent(fleet)}/`}`, vmRecordSchema, {
        isLarge: fleet !== undefined,
        needsFormat2: hasNewMark,
      }),
    fleets: recordSet(store, "fleets/state/", fleetStateSchema, {
      needsFormat2: ({ handsOff }) => handsOff !== undefined,
    }),
    restarted: (fleet) => recordSet(store, `fleets/restarted/${encodeURIComponent(fleet)}/`, text),
    reservations: recordSet(store, "cluster/reservations/", z.array(reservationSchema), { isLarge: true }),
    cordons: recordSet(store, "cluster/cordons/", z.object({ by: z.optional(text) })),
    outages: recordSet(store, "cluster/outages/", outageSchema),
    maintenance: (runId) => recordSet(store, `cluster/maintenance/${encodeURIComponent(runId)}/`, hostProgressSchema),
    disowned: recordSet(store, "cluster/disowned/", markSchema, { needsFormat2: (mark) => hasNewMark({ mark }) }),
    history: recordSet(store, "cluster/history/entries/", storedEntrySchema),
    historyCount: recordSet(store, "cluster/history/", z.int()),
    values: recordSet(store, "cluster/values/", text),
  };
}
