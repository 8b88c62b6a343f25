import type { ApplyOptions, Result } from "drover";
import type { TrueVm } from "drover/testing";
import type { Truth } from "./checker.js";
import { allowDataLossOf, SNAPSHOT } from "./declare.js";
import type { Operation } from "./history.js";
import { SUCCESS } from "./rules/endings.js";
import type { Runner } from "./runner.js";
import { declaredNameOf, edit, KEPT_DISK, lineageOf, membersOf } from "./wish.js";

type Operate = (runner: Runner, signal: AbortSignal) => Promise<Partial<Result>>;

const REBOOT_SECONDS = 10;

const ownVms = ({ world, fleet }: Runner): Truth[] => world.members().filter((vm) => vm.fleet === fleet);
const allFleets = (runner: Runner) => [...runner.world.wishes.keys()].map((fleet) => runner.declare(fleet));
const isMeantToRun = (runner: Runner, { key }: TrueVm): boolean =>
  !runner.memberAt(key!)?.stopped && !runner.memberAt(key!)?.handsOff;
const pickOf = <T>({ pick = 0 }: Runner, choices: readonly T[]): T | undefined => choices[pick % choices.length];

function onlyOf({ operation, ownWishes: [first], pick = 0 }: Runner): ApplyOptions["only"] {
  if (operation !== "partial apply") return undefined;
  return pick % 2 === 0 ? { groups: [declaredNameOf(first!)] } : { keys: [membersOf(first!).at(-1)!.key] };
}

const apply: Operate = (runner, signal) =>
  runner.cluster.apply(runner.declare(), {
    signal,
    allowDataLoss: allowDataLossOf(runner.allow, runner.ownWishes),
    plan: runner.reviewed?.plan,
    ...(onlyOf(runner) && { only: onlyOf(runner) }),
  });

/** One that succeeds has restarted every member since the first of the attempts that failed before it. */
const restart: Operate = async (runner, signal) => {
  const { checker } = runner.world;
  const running = (): TrueVm[] => ownVms(runner).filter((vm) => vm.state === "running" && runner.memberAt(vm.key!));
  const boots = checker.restarts.get(runner.fleet) ?? new Map(running().map((vm) => [vm.rootDisk, vm.boots]));
  checker.restarts.set(runner.fleet, boots);
  const result = await runner.cluster.restart(runner.declare(), { signal });
  if (!result.steps.every(({ outcome }) => outcome === "done")) return result;
  checker.restarts.delete(runner.fleet);
  const missed = running().filter((vm) => vm.boots === boots.get(vm.rootDisk) && isMeantToRun(runner, vm));
  checker.demand(
    runner.isDisturbed || missed.length === 0,
    SUCCESS,
    `${missed.map(({ name }) => name)} was never restarted`,
  );
  return result;
};

/** The next apply adopts the VM, or an impostor that has its id and another address. */
const disown: Operate = async (runner, signal) => {
  const { world, cluster, fleet, pick = 0 } = runner;
  const vm = pickOf(
    runner,
    ownVms(runner).filter(({ healthy, key }) => healthy && runner.memberAt(key!)?.handsOff === false),
  );
  if (!vm?.key) return {};
  world.offer(vm.key, vm.id);
  world.checker.floor.outOfBalancer.delete(lineageOf(vm.key));
  for (const address of vm.addresses) world.stranded.add(address);
  await cluster.disown(fleet, vm.key, { signal });
  if (pick < 6 || world.checker.vms.get(vm.id)?.key !== null || !world.lab.isPoweredOn(vm.host)) return {};
  world.act("impostor", vm.name, () => {
    world.erase(vm);
    const { wish } = runner.memberAt(vm.key!)!;
    const number = world.nextImpostor--;
    const address = `${wish.pool === "lan" ? "192.0.2" : "198.51.100"}.${number}`;
    const networks = [
      { network: "br0", address, ...(wish.addressing === "dual stack" && { ipv6: `2001:db8::${number}` }) },
    ];
    const id = world.history.uniqueIds ? vm.id : undefined;
    world.offer(
      vm.key!,
      world.lab.add({ name: vm.name, host: vm.host, id, networks, storage: wish.failover ? "shared" : undefined }),
    );
  });
  return {};
};

const drain: Operate = async (runner, signal) => {
  const { checker } = runner.world;
  const unmovable = pickOf(runner, ["refuse", "refuse", "stop"] as const);
  const result = await runner.cluster.drain("b", { signal, fleets: allFleets(runner), unmovable });
  const left = [...checker.vms.values()].filter(({ host, state }) => host === "b" && state === "running");
  checker.demand(
    runner.isDisturbed || left.length === 0,
    SUCCESS,
    `${left.map(({ name }) => name)} runs on a drained host`,
  );
  return result;
};

/** Each host is rebooted, and meanwhile the fleet's user may have the first member stopped. */
const maintain: Operate = async (runner, signal) => {
  const { world, cluster, fleet, pick = 0 } = runner;
  const { checker } = world;
  const worked: string[] = [];
  const work = runner.process.guard(async (host: string) => {
    const [victim] = [...checker.vms.values()].filter((vm) => vm.host === host && vm.state === "running");
    checker.demand(
      !victim || runner.isDisturbed,
      "A host is emptied first",
      `${host} was rebooted under ${victim?.name}`,
    );
    worked.push(host);
    if (pick >= 9) {
      world.wishes.set(fleet, edit(world.wishes.get(fleet)!, "stop"));
      await runner.meet("colleague", fleet, [...world.wishes.values()].flat());
    }
    world.cutPower("reboot", host, REBOOT_SECONDS, runner);
    await world.clock.sleep(REBOOT_SECONDS * 1000);
  });
  cluster.on("plan", () => checker.noteNewTurn(runner));
  const resumed = [...world.halfway];
  cluster.on("maintenance", ({ host, phase }) => world.halfway[phase === "done" ? "delete" : "add"](host));
  const unmovable = pick % 3 ? "stop" : "refuse";
  const isUndisturbed = (): boolean => !runner.isDisturbed && !runner.isStruck;
  const ran = world.members().filter(({ state }) => state === "running");
  const options = {
    signal,
    runId: "patch",
    fleets: allFleets(runner),
    unmovable,
    hostTimeout: "30s",
    ...(pick % 2 && { atOnce: "auto" }),
  } as const;
  const result = await cluster.maintain(world.hosts.slice(1), work, options).catch((error) => {
    const hasBegun = worked.some((host) => !resumed.includes(host));
    const isLate = error.code === "blocked" && hasBegun && isUndisturbed() && world.silentHosts().length === 0;
    checker.demand(!isLate, "What can be known is refused first", `${worked} was rebooted, and then: ${error.message}`);
    throw error;
  });
  const down = ran.filter((vm) => checker.vms.get(vm.id)?.state === "stopped" && isMeantToRun(runner, vm));
  checker.demand(!isUndisturbed() || down.length === 0, SUCCESS, `${down.map(({ name }) => name)} was left stopped`);
  return result;
};

/** The person who says `fenced: true` has cut the power. */
const failover: Operate = async (runner, signal) => {
  const { world, cluster, pick = 0 } = runner;
  const { checker, history } = world;
  const host = pickOf(runner, [...world.silentHosts(), ...world.goneHosts]) ?? "b";
  const fenced = pick >= 9;
  if (fenced) world.cutPower("fence by hand", host, 600, runner);
  const result = await cluster.failover(host, { signal, fenced, fleets: allFleets(runner) });
  // Independent hosts tell nobody where a VM was moved by hand.
  const isOwed = (vm: TrueVm): boolean =>
    vm.host === host &&
    (history.uniqueIds || !checker.movedByOthers.has(vm.id)) &&
    checker.declarations.surely(vm.fleet, vm.key!, ({ wish }) => wish.failover);
  const left = world.members().filter(isOwed);
  checker.demand(
    runner.isDisturbed || left.length === 0,
    SUCCESS,
    `${left.map(({ name }) => name)} was not failed over`,
  );
  return result;
};

/** One pass that acts at once, or one that notes the silence and a later one that acts. */
const heal: Operate = async (runner, signal) => {
  const { cluster, world, process, pick = 0 } = runner;
  const options = { signal, fleets: allFleets(runner), silentFor: pick % 4 === 3 ? "10s" : "0s" };
  cluster.on("plan", () => world.checker.noteNewTurn(runner));
  const first = await cluster.heal(options);
  if (options.silentFor === "0s") return first;
  await process.options.clock.sleep(15_000);
  world.checker.noteNewTurn(runner);
  return cluster.heal(options);
};

const restore: Operate = async (runner, signal) => {
  const { checker } = runner.world;
  const allowDataLoss = allowDataLossOf(runner.allow, runner.ownWishes);
  const { vms: before } = checker;
  const result = await runner.cluster.snapshots.restore(runner.declare(), {
    signal,
    name: SNAPSHOT,
    keys: runner.keys,
    allowDataLoss,
  });
  for (const { key, outcome, changes } of runner.isDisturbed ? [] : result.steps) {
    // A rerun only puts a VM back in service if an earlier run has restored it.
    const isRerun = checker.hasPlanned((step, by) => by !== runner && by.operation === "restore" && step.key === key);
    if (isRerun && changes.every(({ field }) => field === "unfinished")) continue;
    const vm = ownVms(runner).find((it) => it.key === key);
    const text = (it: Truth | undefined): string | undefined => it?.data?.[it.rootDisk];
    const wasWrittenSince = text(before.get(vm?.id ?? "")) === runner.world.lastText;
    checker.demand(
      outcome !== "done" || !wasWrittenSince || text(vm) !== runner.world.lastText,
      SUCCESS,
      `${key} was not restored`,
    );
  }
  return result;
};

/** If the fleet has left no disk behind, the user names one that is in use. */
const deleteKeptDisk: Operate = async (runner, signal) => {
  const { world, cluster, fleet } = runner;
  const left = await cluster.keptDisks({ fleet, signal });
  const { key = membersOf(runner.ownWishes[0]!)[0]!.key, id = KEPT_DISK } = pickOf(runner, left) ?? {};
  world.checker.losses.noteUnwanted(id);
  const result = await cluster.deleteKeptDisk(fleet, key, id, { signal });
  world.checker.demand(!world.lab.keptDisks().some((disk) => disk.id === id), SUCCESS, `${id} is still there`);
  return result;
};

const OPERATE: Record<Operation, Operate> = {
  apply,
  "reviewed apply": apply,
  "partial apply": apply,
  failover,
  heal,
  restore,
  snapshot: (runner, signal) => runner.cluster.snapshots.take(runner.declare(), { signal, name: SNAPSHOT }),
  "drop snapshot": (runner, signal) => runner.cluster.snapshots.delete(runner.declare(), { signal, name: SNAPSHOT }),
  "delete kept disk": deleteKeptDisk,
  prune: (runner, signal) => runner.cluster.images.prune({ signal }).then(() => ({})),
  restart,
  disown,
  drain,
  maintain,
  destroy: (runner, signal) => runner.cluster.destroy(runner.declare(), { signal }),
  rebalance: (runner, signal) => runner.cluster.rebalance({ signal, fleets: allFleets(runner), allowRestart: true }),
  async migrate(runner, signal) {
    const vm = pickOf(runner, ownVms(runner).reverse());
    const to = pickOf(
      runner,
      runner.world.hosts.filter((host) => host !== vm?.host),
    );
    return vm?.key && to ? runner.cluster.migrate(runner.declare(), vm.key, to, { signal }) : {};
  },
};

export const operate = (runner: Runner): Promise<Partial<Result>> =>
  OPERATE[runner.operation](runner, runner.controller.signal);
