import { DroverError, memoryStore, type Store, type StoreEntry } from "drover";
import type { World } from "./world.js";

const VM_RECORDS = "fleets/vms/";
const ADDRESS = /(\d+\.){3}\d+|2001:[\da-f:]+/g;

/** The cluster's store, and the mishaps that befall it between operations. */
export class Stores {
  current: Store;
  /** Whether the store has ever lost something. */
  hasLost = false;
  /** The ids of the VMs that it has had a record of since then. */
  readonly recordedIds = new Set<string | undefined>();
  /** If it is a backup, how many writes the world had seen when that was taken. */
  restoredFrom: number | undefined;
  restoredAt = 0;
  private inner = memoryStore();
  private readonly backups: { entries: StoreEntry[]; writes: number; isAfterLoss: boolean }[] = [];
  private readonly damaged = new Set<string>();

  constructor(private readonly world: World) {
    this.current = this.watched(this.inner);
  }

  private watched(store: Store): Store {
    const { world } = this;
    const compareAndSwap: Store["compareAndSwap"] = async (key, version, value, options) => {
      world.writes++;
      if (!key.startsWith("locks/")) world.checker.noteText(JSON.stringify(value), "the store");
      const answer = await store.compareAndSwap(key, version, value, options);
      this.recordedIds.add((value as { data?: { id?: string } } | undefined)?.data?.id);
      if (!world.take("lost store reply")) return answer;
      throw new DroverError("store-failed", "The store's reply was lost.", { outcomeUnknown: true, retryable: true });
    };
    return { ...store, compareAndSwap };
  }

  async backUp(): Promise<void> {
    this.backups.push({ entries: await this.inner.list(""), writes: this.world.writes, isAfterLoss: this.hasLost });
  }

  /** Puts an empty store in its place, or else one of its backups. */
  async replace(backup?: number): Promise<void> {
    this.inner = memoryStore();
    this.current = this.watched(this.inner);
    this.noteLoss();
    const {
      entries = [],
      writes,
      isAfterLoss,
    } = backup === undefined ? {} : this.backups[backup % this.backups.length]!;
    [this.restoredFrom, this.restoredAt] = [writes, this.world.writes];
    for (const { key, value } of entries) await this.inner.compareAndSwap(key, undefined, value);
    // A backup from just after a loss may have the address of a VM that has gone since, and no record of that VM.
    const textUnder = (prefix: string): string => JSON.stringify(entries.filter(({ key }) => key.startsWith(prefix)));
    const [used, records] = [this.world.members().flatMap(({ addresses }) => addresses), textUnder(VM_RECORDS)];
    for (const [address] of textUnder("pools/").matchAll(ADDRESS))
      if (!used.includes(address) && !records.includes(`"${address}"`) && isAfterLoss) this.world.stranded.add(address);
  }

  /** Deletes one VM's record, or leaves rubbish in its place. */
  async harm(pick: number, leavesRubbish: boolean): Promise<void> {
    const records = await this.inner.list(VM_RECORDS);
    const record = records[pick % records.length];
    if (!record) return;
    this.noteLoss();
    // The record was all that said whose these were.
    const used = this.world.members().flatMap(({ addresses }) => addresses);
    // In a backup it may be that of an earlier VM, whose addresses the pools still hold in its name.
    const earlier = this.restoredFrom === undefined ? "" : JSON.stringify(record.value);
    for (const [address] of JSON.stringify(await this.inner.list("pools/")).matchAll(ADDRESS))
      if (!used.includes(address) || earlier.includes(`"${address}"`)) this.world.stranded.add(address);
    if (leavesRubbish) this.damaged.add(record.key);
    await this.inner.compareAndSwap(record.key, record.version, leavesRubbish ? "rubbish" : undefined);
  }

  /** Deletes the damaged records, as the error about them advises. */
  async repair(): Promise<void> {
    for (const key of this.damaged) {
      const entry = await this.inner.get(key);
      if (entry?.value === "rubbish") await this.inner.compareAndSwap(key, entry.version, undefined);
    }
  }

  private noteLoss(): void {
    this.hasLost = true;
    this.recordedIds.clear();
  }
}
