import type { Vm } from "drover";
import type { TrueVm } from "drover/testing";
import type { Actor } from "../actor.js";
import { addressTestsOf, declaredMacOf } from "../addresses.js";
import type { Change, Checker } from "../checker.js";
import { lineageOf } from "../wish.js";

const ONE_VM = "One key, one VM";

type Newcomer = Pick<TrueVm, "id" | "fleet">;

const interfacesOf = ({ id, macs, addresses }: TrueVm): string => `${id} ${macs} ${addresses}`;
const valuesOf = (vm: TrueVm | undefined): string[] =>
  vm ? [...(vm.key === null ? [] : [lineageOf(vm.key)]), ...vm.addresses, ...vm.macs] : [];

/** No key, address or MAC is doubled, no disk has two writers, and a VM keeps its addresses and MACs. */
export class Identity {
  /** What a revert may return to. */
  private readonly earlier = new Set<string>();

  /** By id, how many writes the world had seen each time that Drover made, resized or renamed the VM. */
  private readonly changedAt = new Map<string, number[]>();

  constructor(private readonly checker: Checker) {}

  judgeCopies(truth: readonly TrueVm[]): void {
    const { checker } = this;
    if (truth.length === checker.vms.size) return;
    for (const vm of truth) {
      const real = checker.vms.get(vm.id);
      if (vm === real) continue;
      checker.demand(vm.stale, ONE_VM, `${vm.name} is on ${real?.host} and ${vm.host}`);
      checker.demand(vm.state === "stopped", "One writer for each disk", `a stale copy of ${vm.name} runs`);
    }
  }

  judge(change: Change): void {
    this.judgeUniqueness(change);
    this.judgeLasting(change);
    const { was, now } = change;
    if (now && (was?.cpus !== now.cpus || was.key !== now.key))
      this.changedAt.set(now.id, [...(this.changedAt.get(now.id) ?? []), this.checker.world.writes]);
  }

  private judgeUniqueness({ actor, was, now }: Change): void {
    const had = valuesOf(was);
    const gained = valuesOf(now).filter((value) => !had.includes(value));
    if (!now || gained.length === 0) return;
    for (const other of this.checker.vms.values()) {
      const shared = other !== now && valuesOf(other).find((value) => gained.includes(value));
      // Nothing can tell Drover of a stranger's address while the stranger's host is silent.
      if (!shared || (other.key === null && actor.silentHosts.has(other.host))) continue;
      this.excuseIfHidden(other, actor, now);
      const what = `${JSON.stringify(other.name)} (${other.id}) and ${now.name} (${now.id}) share ${shared}`;
      this.checker.demand(false, ONE_VM, what);
    }
  }

  /** The `before` hook of a create that doubles a key takes the real VM out of the balancer, even if the create fails. */
  noteBefore({ id, key, fleet }: Vm, actor: Actor): void {
    const twin = this.checker.world.members().find((vm) => vm.id !== id && lineageOf(vm.key!) === lineageOf(key));
    if (twin) this.excuseIfHidden(twin, actor, { id, fleet });
  }

  private excuseIfHidden(other: TrueVm, actor: Actor, newcomer: Newcomer): void {
    if (actor.silentHosts.has(other.host) && this.isBackupUnnoticeable(actor, newcomer))
      this.checker.excuse("all that is newer than the restored store is on a silent host");
  }

  /** Nothing that answers has changed since the backup, so nothing shows that the store is behind. */
  isBackupUnnoticeable({ silentHosts }: Actor, newcomer: Newcomer): boolean {
    const { restoredFrom, restoredAt } = this.checker.world.stores;
    const isAhead = (id: string): boolean =>
      this.changedAt.get(id)?.some((at) => at > restoredFrom! && at <= restoredAt) ?? false;
    const seen = this.checker.world.members().filter((vm) => vm.id !== newcomer.id && !silentHosts.has(vm.host));
    return restoredFrom !== undefined && !seen.some(({ id, fleet }) => fleet === newcomer.fleet && isAhead(id));
  }

  private judgeLasting({ actor, key, was, now }: Change): void {
    if (!was || !now || interfacesOf(was) === interfacesOf(now)) return;
    this.earlier.add(interfacesOf(was));
    const member = actor.memberAt(key);
    if (member?.wish.revert && this.earlier.has(interfacesOf(now))) return;
    const tests = member && actor.applies ? addressTestsOf(member, actor.lan) : [() => true];
    const [mac = was.macs[0]] = member && actor.applies ? [declaredMacOf(member)] : [];
    const lasts =
      was.addresses.every((address) => now.addresses.includes(address) || !tests.some((fits) => fits(address))) &&
      now.macs.every((it, index) => it === (index === 0 ? mac : (was.macs[index] ?? it)) || it === was.macs[index]);
    // A spare is made from its group's settings, whatever they are now.
    this.checker.demand(lasts || !member, "Identity lasts", `${was.name} now has ${now.macs} ${now.addresses}`);
  }
}
