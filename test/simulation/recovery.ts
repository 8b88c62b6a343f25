import type { Order } from "./actor.js";
import { addressTestsOf, declaredMacOf, isFromPool, poolsOf } from "./addresses.js";
import { shortfalls } from "./rules/endings.js";
import { Runner } from "./runner.js";
import { groupOf, KEPT_DISK, lineageOf, membersOf, mendImage, type Wish } from "./wish.js";
import type { World } from "./world.js";

const CONVERGES = "A rerun converges";

/** Whether a member is to get a declared address or MAC that another has, as after a shift that was withdrawn. */
function wantsWhatOthersHave(world: World, wish: Wish): boolean {
  return membersOf(wish).some((member) => {
    const [fits] = wish.addressing === "static" ? addressTestsOf(member, world.lan) : [];
    const others = world.members().filter(({ key }) => lineageOf(key!) !== member.lineage);
    return others.some(
      ({ macs, addresses }) => macs.includes(declaredMacOf(member) ?? "") || (fits && addresses.some(fits)),
    );
  });
}

/** The user takes back what can never work, such as a broken image, a contested address or a pin to a gone host. */
function mend(world: World, wish: Wish, index: number): Wish {
  const isContested =
    wish.firstNumber % 5 !== 0 ||
    world.history.rounds.some(({ edit }) => edit === "borrow addresses") ||
    world.history.neighbour ||
    wantsWhatOthersHave(world, wish);
  const hasMovedAddresses = world.checker.hasPlanned((_, by) => by.lan.isMoved);
  return {
    ...wish,
    image: mendImage(wish.image),
    protect: false,
    handsOff: false,
    disks: wish.keptDisk ? [...new Set([KEPT_DISK, ...wish.disks])] : wish.disks,
    firstNumber: isContested ? 100 + 10 * index : wish.firstNumber,
    pool: hasMovedAddresses ? "dmz" : wish.pool,
    pin: world.hosts.find((host) => host === wish.pin),
  };
}

/** A refusal that a history can earn, and what a person then does. `act` gives the order to try next. */
interface Remedy {
  refusal: RegExp;
  hasCause(world: World, order: Order): unknown;
  act(world: World, order: Order, refusal: string): Promise<Order>;
}

async function applyUnpinnedFirst(this: Remedy, world: World, order: Order): Promise<Order> {
  const wishes = order.wishes.map((wish) => ({ ...wish, pin: undefined }));
  await applyAtLast(
    world,
    { ...order, wishes },
    REMEDIES.filter((it) => it !== this),
  );
  return order;
}

const REMEDIES: Remedy[] = [
  {
    refusal: /^no-capacity|fits no host/,
    hasCause: ({ history }, { wishes }) => history.tight || history.tolerate || wishes.some(({ apart }) => apart),
    act: async (_, order) => ({
      ...order,
      overcommits: true,
      wishes: order.wishes.map((wish) => ({ ...wish, apart: false })),
    }),
  },
  {
    refusal: /is protected/,
    hasCause: ({ checker, history }) =>
      checker.hasPlanned((_, by) => by.wishes.some(({ protect }) => protect)) ||
      history.rounds.some(({ edit }) => edit === "protect"),
    async act(world, order) {
      const ever = world.checker.everWished(order.fleet);
      const wishes = ever.map((wish, index) =>
        mend(world, { ...wish, budget: "none", after: false, apart: false }, 6 + index),
      );
      await applyAtLast(
        world,
        { ...order, wishes },
        REMEDIES.filter((it) => it !== this),
      );
      return order;
    },
  },
  {
    refusal: /^invalid-input.*\.rollout\b.*(none can be taken down|must restart to move)/s,
    hasCause: ({ history }) => history.rounds.some(({ prelude }) => prelude.includes("cold moves")),
    async act(world, order) {
      for (const { id } of world.members()) world.lab.setMobility(id, "live");
      return order;
    },
  },
  {
    refusal: /pinned elsewhere.*awaits its health gate\. Finish that first/,
    hasCause: ({ checker }) => checker.hasPlanned(({ action }) => action === "update" || action === "replace"),
    act: applyUnpinnedFirst,
  },
  {
    refusal: /Its disks are on \w+\. Create it there, then pin it/,
    hasCause: ({ checker }) =>
      checker.hasPlanned(({ action }, by) => action === "delete" && by.wishes.some(({ keptDisk }) => keptDisk)),
    act: applyUnpinnedFirst,
  },
  {
    refusal: /shows no address of this pool|has lost its mark|would have to move\. Adopt it/,
    hasCause: (world) => world.adoptable().size > 0,
    async act(world, order) {
      for (const id of world.adoptable().values())
        world.act("deletion", id, () => world.erase(world.checker.vms.get(id)!));
      return order;
    },
  },
  {
    refusal: /Cannot reserve .* release that one first/,
    hasCause: ({ stores }) => stores.hasLost,
    async act(world, order, refusal) {
      const [, address = "", pool = "", key = ""] =
        /Cannot reserve (\S+) in the pool "(\w+)" for "\S+": "(\S+)"/.exec(refusal) ?? [];
      if (world.stranded.has(address)) await new Runner(world, order).cluster.registry.release(pool, key);
      return order;
    },
  },
  {
    refusal: /A restore of it was cut off/,
    hasCause: ({ checker }) => checker.hasPlanned((_, by) => by.operation === "restore"),
    async act(world, order, refusal) {
      const keys = [...refusal.matchAll(/(\S+) is blocked: A restore/g)].map(([, key]) => key!);
      const wishes = order.wishes.map((wish): Wish => ({ ...wish, budget: "none" }));
      await new Runner(world, { ...order, wishes, keys, operation: "restore" }).run();
      return order;
    },
  },
];

/** Applies a fleet. Each remedy is tried at most once. */
async function applyAtLast(world: World, order: Order, remedies = REMEDIES): Promise<Runner> {
  const runner = new Runner(world, order);
  const { error } = await runner.run();
  if (!error || world.checker.isOver) return runner;
  const refusal = `${error.code}: ${error.message}`;
  const remedy = remedies.find((it) => it.refusal.test(refusal) && it.hasCause(world, order));
  world.checker.demand(remedy, CONVERGES, refusal);
  if (!remedy) return runner;
  world.log("remedy", remedy.refusal.source);
  return applyAtLast(
    world,
    await remedy.act(world, order, refusal),
    remedies.filter((it) => it !== remedy),
  );
}

async function judgePools(world: World, { cluster }: Runner): Promise<void> {
  const members = world.members();
  const used = members.flatMap(({ addresses }) => addresses).filter(isFromPool);
  const taken: string[] = [];
  for (const pool of Object.keys(poolsOf(world.lan, world.history)))
    for (const { value } of await cluster.registry.list(pool)) taken.push(String(value));
  const isOwed = (address: string): boolean =>
    !world.stranded.has(address) || !members.some((vm) => world.wasAdopted(vm.id) && vm.addresses.indexOf(address) > 0);
  const wrong = [
    ...taken.filter((address) => !used.includes(address) && !world.stranded.has(address)),
    ...used.filter((address) => !taken.includes(address) && isOwed(address)),
  ];
  world.checker.demand(wrong.length === 0, CONVERGES, `the pools hold [${taken}] for VMs that use [${used}]`);
}

/** After an outside move the plan is empty, unless the move broke a hard rule, which it must then show. */
async function judgePlan(world: World, runner: Runner): Promise<void> {
  const { checker } = world;
  world.strike("move", world.members().length + 3, 3);
  const own = world.members().filter(({ fleet }) => fleet === runner.fleet);
  const isOffPin = own.some(({ key, host }) => (runner.memberAt(key!)?.pin ?? host) !== host);
  const places = own.flatMap(({ key, host }) => (runner.wishFor(key!)?.apart ? [`${groupOf(key!)} ${host}`] : []));
  const isTogether = new Set(places).size < places.length;
  const { writes } = world;
  const plan = await runner.cluster
    .plan(runner.declare())
    .catch((error) => ({ steps: [error.message], blocked: [], warnings: [] }));
  const work = [...plan.steps, ...plan.blocked];
  if (isOffPin || isTogether)
    checker.demand(work.length + plan.warnings.length > 0, "Hard rules hold", "a plan hides a broken one");
  else checker.demand(work.length === 0, "Moving is not drift", JSON.stringify(work));
  checker.demand(world.writes === writes, "Planning writes nothing", "it wrote");
}

/** With the faults over, one apply of each fleet must reach it and leave nothing behind. */
export async function recover(world: World): Promise<void> {
  const { checker, clock, history } = world;
  await world.calm();
  await clock.advance(20_000);
  let wishes = [...world.wishes.values()].flat().map((wish, index) => mend(world, wish, index));
  const order = { name: "the last runner", operation: "apply", lan: world.lan } as const;
  if (history.rounds.some(({ operation }) => operation === "drain" || operation === "maintain")) {
    const { cluster } = new Runner(world, { ...order, fleet: "shop", wishes });
    for (const host of world.hosts.filter((it) => it !== "a")) await cluster.uncordon(host);
  }
  let runner: Runner | undefined;
  for (const fleet of [...world.wishes.keys()].reverse()) {
    runner = await applyAtLast(world, { ...order, fleet, wishes });
    wishes = [...runner.wishes];
    const missed = shortfalls(checker, runner);
    checker.demand(missed.length === 0, CONVERGES, missed.join(", "));
    if (checker.isOver) return;
  }
  const left = world
    .members()
    .filter(({ key, state }) => state === "running" && checker.floor.outOfBalancer.has(lineageOf(key!)));
  checker.demand(left.length === 0, CONVERGES, `${left.map(({ name }) => name)} never came back to the balancer`);
  const frozen = world.members().filter((vm) => vm.frozen);
  checker.demand(frozen.length === 0, CONVERGES, `${frozen.map(({ name }) => name)} is still frozen`);
  await judgePools(world, runner!);
  await judgePlan(world, runner!);
}
