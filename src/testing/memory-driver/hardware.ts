import type { Clock } from "../../base/clock.js";
import { DroverError } from "../../base/errors.js";
import { suggest } from "../../base/text.js";
import { parseDuration, parseSize } from "../../base/units.js";
import type { FoundSnapshot } from "../../drivers/capabilities.js";
import type { Found, FoundDisk, FoundHost, FoundNic } from "../../drivers/observed.js";
import { decodeMark } from "../../model/mark-format.js";
import type { MemoryDriverOptions, TrueVm } from "./types.js";

/** What a revert returns to. */
export interface Build {
  cpus: number;
  memoryMiB: number;
  flavor: string | undefined;
  image: string | null;
  root: { id: string; sizeMiB: number };
  nics: FoundNic[];
  /** They hang on the root disk, and go with it. */
  snapshots?: Snapshot[] | undefined;
}

export interface Snapshot extends FoundSnapshot {
  build: Pick<Build, "cpus" | "memoryMiB" | "flavor" | "root">;
  disks: FoundDisk[];
  /** By the disk's id. */
  contents: Record<string, string>;
}

/** The `detail` of a find, for a VM that has snapshots. */
export type Detail = { snapshots: string[] } | undefined;

export interface Machine {
  id: string;
  name: string;
  host: string;
  state: "running" | "stopped";
  build: Build;
  /** The build that an unconfirmed change replaced. */
  earlier?: Build | undefined;
  disks: FoundDisk[];
  tags: string[];
  description: string;
  autostart: boolean;
  /** As text, like on a real platform. */
  mark: string | undefined;
  uid: string | undefined;
  boots: number;
  isBooted: boolean;
  isSick?: boolean;
  /** The VM is deleted, and only its kept disks are left. */
  isHusk?: boolean;
  isMigrating?: boolean;
  migratedAway?: boolean;
  mobility?: "live" | "cold" | { never: string };
  /** Where its root disk is, and its data disks unless `diskStorage` says otherwise. */
  storage?: string | undefined;
  diskStorage?: Record<string, string>;
  holds?: string[] | undefined;
  lacksAgent?: boolean;
  isFrozen?: boolean;
  /** A failover has defined the VM on another host. Nothing on this host says so. */
  isSuperseded?: boolean;
  /** Its host at the driver's last write, which is what a copy of the definition on shared storage says. */
  writtenOn?: string;
}

const FIRST_ID = 100;

export const isStale = ({ migratedAway, isSuperseded }: Machine): boolean => Boolean(migratedAway || isSuperseded);

const snapshotNames = ({ snapshots }: Build): Detail =>
  snapshots?.length ? { snapshots: snapshots.map(({ name }) => name) } : undefined;

/** The hosts and machines of a memory driver. */
export class Hardware {
  readonly hosts: FoundHost[];
  readonly machines = new Set<Machine>();
  /** Those that are cut off or powered off. */
  readonly unreachable = new Set<string>();
  readonly cutOff = new Set<string>();
  readonly poweredOff = new Set<string>();
  /** The host of each loss of power so far. */
  readonly powerCuts: string[] = [];
  /** What guests have written, by the disk's id. */
  readonly contents = new Map<string, string>();
  readonly watchers = new Set<() => void>();
  private readonly byIdOrUid = new Map<string, Set<Machine>>();
  private serial = 0;

  constructor(
    readonly options: MemoryDriverOptions,
    readonly clock: Clock,
  ) {
    this.hosts = options.hosts.map(({ name, cpus, memory, disk, labels = {} }) => ({
      name,
      labels,
      cpus,
      memoryMiB: parseSize(memory),
      diskMiB: disk === undefined ? null : parseSize(disk),
    }));
  }

  get hasUniqueIds(): boolean {
    return this.options.uniqueIds ?? true;
  }

  get sharedStorage(): readonly string[] {
    return this.options.sharedStorage ?? ["shared"];
  }

  isShared(storage: string | undefined): boolean {
    return storage !== undefined && this.sharedStorage.includes(storage);
  }

  /** Whether a data disk, or else the root disk, is on shared storage. */
  hasShared({ storage, diskStorage }: Machine, disk?: string): boolean {
    return this.isShared((disk !== undefined && diskStorage?.[disk]) || storage);
  }

  setHost(host: string, condition: "cutOff" | "poweredOff", holds: boolean): void {
    this[condition][holds ? "add" : "delete"](this.checkHost(host));
    this.unreachable[this.cutOff.has(host) || this.poweredOff.has(host) ? "add" : "delete"](host);
  }

  changed(): void {
    for (const watcher of this.watchers) watcher();
  }

  nextSerial(): number {
    return ++this.serial;
  }

  *freeIds(avoid: ReadonlySet<string> = new Set()): Generator<string, never> {
    for (let number = FIRST_ID; ; number++) {
      const id = this.hasUniqueIds
        ? String(number)
        : `00000000-0000-4000-8000-${String(this.nextSerial()).padStart(12, "0")}`;
      if (!avoid.has(id) && this.with(id).length === 0) yield id;
    }
  }

  /** The machines that have this id, or whose mark has it as its uid. */
  with(idOrUid: string | undefined): Machine[] {
    return idOrUid === undefined ? [] : [...(this.byIdOrUid.get(idOrUid) ?? [])];
  }

  insert(machine: Machine): Machine {
    this.machines.add(machine);
    for (const handle of [machine.id, machine.uid]) {
      if (handle !== undefined) this.byIdOrUid.set(handle, (this.byIdOrUid.get(handle) ?? new Set()).add(machine));
    }
    return machine;
  }

  private unindex(machine: Machine): void {
    for (const handle of [machine.id, machine.uid])
      if (handle !== undefined) this.byIdOrUid.get(handle)?.delete(machine);
  }

  erase(machine: Machine): void {
    this.machines.delete(machine);
    this.unindex(machine);
  }

  /** Puts a machine on another host, in place of any copy of it there. */
  relocate(machine: Machine, host: string): void {
    for (const twin of this.with(machine.id))
      if (twin.host === host && twin.id === machine.id && twin !== machine) this.erase(twin);
    machine.host = host;
  }

  setMark(machine: Machine, mark: string | undefined, uid: string | undefined): void {
    this.unindex(machine);
    this.insert(Object.assign(machine, { mark, uid }));
  }

  /** For the user's own calls. Of two copies, the one that runs. */
  named(nameOrId: string): Machine {
    const vms = [...this.machines].filter(({ isHusk }) => !isHusk);
    const matches = vms.filter(({ name, id }) => name === nameOrId || id === nameOrId);
    const machine =
      matches.find(({ state }) => state === "running") ?? matches.find((it) => !isStale(it)) ?? matches[0];
    if (machine) return machine;
    throw new DroverError(
      "not-found",
      `There is no VM "${nameOrId}". ${suggest(
        nameOrId,
        vms.map(({ name }) => name),
      )}`,
    );
  }

  checkHost(host: string): string {
    const names = this.hosts.map(({ name }) => name);
    if (names.includes(host)) return host;
    throw new DroverError("not-found", `There is no host "${host}". ${suggest(host, names)}`);
  }

  /** Stops it without telling the watchers. */
  halt(machine: Machine): void {
    Object.assign(machine, { state: "stopped", isBooted: false, isFrozen: false });
    // Where an id exists only once, a failover takes the definition and leaves only the process.
    if (machine.isSuperseded && this.hasUniqueIds) this.erase(machine);
  }

  stop(machine: Machine): void {
    this.halt(machine);
    this.changed();
  }

  start(machine: Machine): void {
    if (this.poweredOff.has(machine.host))
      throw new DroverError("unreachable", `${machine.name} cannot start, because ${machine.host} is powered off.`);
    const boot = ++machine.boots;
    const { bootTime = "0s" } = this.options;
    const bootMs = parseDuration(typeof bootTime === "function" ? bootTime(this.truthOf(machine)) : bootTime);
    Object.assign(machine, { state: "running", isBooted: bootMs === 0, isSick: false, migratedAway: false });
    const finish = (): void => {
      if (machine.boots !== boot || machine.state !== "running") return;
      machine.isBooted = true;
      this.changed();
    };
    if (bootMs > 0) this.clock.setTimer(bootMs, finish, { background: true });
    this.changed();
  }

  truthOf(machine: Machine): TrueVm {
    const { name, id, host, state, boots, build, disks } = machine;
    const { mark } = this.markOf(machine);
    const vm: TrueVm = {
      name,
      id,
      host,
      state,
      healthy: state === "running" && machine.isBooted && !machine.isSick,
      stale: isStale(machine),
      boots,
      cpus: build.cpus,
      memoryMiB: build.memoryMiB,
      image: build.image,
      rootDisk: build.root.id,
      addresses: build.nics.flatMap(({ addresses }) => addresses),
      macs: build.nics.map(({ mac }) => mac),
      disks: disks.map((disk) => ({ ...disk })),
      fleet: mark?.fleet ?? null,
      key: mark?.key ?? null,
    };
    if (build.snapshots?.length) Object.assign(vm, snapshotNames(build));
    if (machine.isFrozen) vm.frozen = true;
    vm.healthy &&= this.options.healthy?.(vm) ?? true;
    return vm;
  }

  // Decoding is most of the cost of a look, and a mark's text seldom changes.
  private readonly decoded = new WeakMap<Machine, [text: string, Pick<Found, "mark" | "unreadableMark">]>();

  markOf(machine: Machine): Pick<Found, "mark" | "unreadableMark"> {
    if (machine.mark === undefined) return {};
    const [text, known] = this.decoded.get(machine) ?? [];
    if (known && text === machine.mark) return known;
    const read = decodeMark(machine.mark);
    this.decoded.set(machine, [machine.mark, read]);
    return read;
  }

  describe(machine: Machine): Found {
    const { id, name, host, state, build, disks, tags, description, autostart, migratedAway, isHusk } = machine;
    return {
      id,
      name,
      host,
      state,
      phase: isHusk ? "retained" : machine.isMigrating ? "busy" : machine.earlier ? "unconfirmed" : "settled",
      reason: machine.isMigrating ? "it is migrating" : undefined,
      ...this.markOf(machine),
      migratedAway,
      cpus: build.cpus,
      memoryMiB: build.memoryMiB,
      flavor: build.flavor,
      hostDiskMiB: disks.reduce(
        (sum, disk) => (this.hasShared(machine, disk.name) ? sum : sum + disk.sizeMiB),
        isHusk || this.hasShared(machine) ? 0 : build.root.sizeMiB,
      ),
      rootDiskMiB: build.root.sizeMiB,
      autostart,
      description,
      tags: [...tags],
      disks: disks.map((disk) => ({ ...disk })),
      nics: isHusk ? [] : build.nics.map((nic) => ({ ...nic, addresses: [...nic.addresses] })),
      detail: snapshotNames(build),
    };
  }
}
