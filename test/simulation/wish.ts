import type { Edit, GroupTraits, History } from "./history.js";

/** One group as its user wants it now. Group names differ between fleets, so a key alone names a VM. */
export interface Wish extends GroupTraits {
  fleet: string;
  name: string;
  cpus: number;
  memoryGiB: number;
  image: string;
  tag: number;
  userData: number;
  /** Members are named `web-1`, then `web-1x`, `web-1xx` and so on. A counted group is `web`, then `webx`. */
  renames: number;
  disks: string[];
  pool: "lan" | "dmz";
  hasSecondNic: boolean;
  /** Static addresses and declared MACs count up from here. */
  firstNumber: number;
  /** These concern the first member alone. */
  pin?: string | undefined;
  stopped?: boolean;
  handsOff?: boolean;
  isLarger?: boolean;
  /** The group that it took the place of. */
  replaces?: string;
}

/** What the user wants of one VM. */
export interface Member {
  key: string;
  lineage: string;
  number: number;
  wish: Wish;
  pin: string | undefined;
  stopped: boolean;
  handsOff: boolean;
  cpus: number;
}

export const KEPT_DISK = "data";
const FIRST_NUMBERS: Record<string, number> = { web: 10, api: 30, cms: 50, job: 70 };

/** A spare cannot stand in for a member with a kept disk or a fixed address, or get a host of its own. */
const canSurge = ({ keptDisk, addressing, apart }: GroupTraits): boolean =>
  !keptDisk && !apart && addressing !== "static" && addressing !== "declared MAC";

function firstWish(traits: GroupTraits, fleet: string, name: string): Wish {
  return {
    ...traits,
    ...{ fleet, name, cpus: 1, memoryGiB: 1, image: "v", tag: 0, userData: 0, renames: 0 },
    budget: canSurge(traits) || traits.budget === "none" ? traits.budget : "one down",
    after: traits.after && name !== "web" && fleet === "shop",
    disks: [...(traits.keptDisk ? [KEPT_DISK] : []), ...(traits.logs ? ["logs"] : [])],
    pool: "lan",
    hasSecondNic: false,
    firstNumber: FIRST_NUMBERS[name]!,
  };
}

/** By fleet. */
export function firstWishes({ groups, neighbour, tight, hosts }: History): Map<string, Wish[]> {
  const fit = (wish: Wish): Wish => ({ ...wish, apart: wish.apart && wish.count <= hosts, memoryGiB: tight ? 2 : 1 });
  const wishes = new Map([
    ["shop", groups.map((traits, index) => fit(firstWish(traits, "shop", index ? "api" : "web")))],
  ]);
  return neighbour ? wishes.set("blog", [firstWish(neighbour, "blog", "cms")]) : wishes;
}

export const mendImage = (image: string): string => image.replace("broken", "v");

function editGroup(wish: Wish, kind: Edit, host: string): Wish {
  const next = { ...wish };
  const has = (words: string): boolean => kind.split(" and ").includes(words);
  const without = (...names: string[]): string[] => wish.disks.filter((name) => !names.includes(name));
  if (has("resize")) next.cpus++;
  if (has("grow")) next.count++;
  if (has("shrink")) next.count = Math.max(1, wish.count - 1);
  if (has("image")) next.image = `${mendImage(wish.image)}+`;
  if (has("broken image")) next.image = wish.image.replace("v", "broken");
  if (has("rename")) next.renames++;
  if (has("retag")) next.tag++;
  if (has("user data")) next.userData++;
  if (has("more memory")) next.memoryGiB++;
  if (has("less memory")) next.memoryGiB = 1;
  if (has("pin")) next.pin = host;
  if (has("stop") || has("start")) next.stopped = has("stop");
  if (has("hands off") || has("hands on")) next.handsOff = has("hands off");
  if (has("resize one")) next.isLarger = !wish.isLarger;
  if (has("protect") || has("unprotect")) next.protect = has("protect");
  if (has("add interface") || has("drop interface")) next.hasSecondNic = has("add interface");
  if (has("other pool")) next.pool = wish.pool === "lan" ? "dmz" : "lan";
  if (has("shift addresses")) next.firstNumber++;
  if (has("borrow addresses")) next.firstNumber = FIRST_NUMBERS[wish.fleet === "shop" ? "cms" : "web"]! + 1;
  if (has("add disk")) next.disks = [...without("logs"), "logs"];
  if (has("drop disk")) next.disks = without("logs", "lgos");
  if (has("mistype disk")) next.disks = [...without("logs", "lgos"), "lgos"];
  if (has("drop kept disk")) next.disks = without(KEPT_DISK);
  return next;
}

/** One fleet's wishes after an edit. `pick` chooses the host of a pin. */
export function edit(wishes: readonly Wish[], kind: Edit, pick = 0): Wish[] {
  const [first, ...rest] = wishes as [Wish, ...Wish[]];
  if (kind === "drop group") return wishes.length > 1 ? wishes.slice(0, -1) : [first];
  if (kind === "add group") {
    const isThere = first.fleet !== "shop" || wishes.some(({ name }) => name === "job");
    return isThere ? [...wishes] : [...wishes, firstWish({ ...first, count: 1, after: true }, "shop", "job")];
  }
  if (kind === "replace group") {
    const successor = { name: `${first.name}2`, replaces: first.name, firstNumber: first.firstNumber + 5 };
    return [{ ...first, ...successor }, ...rest];
  }
  // Two groups of one fleet with the same fixed addresses would be refused before anything is looked at.
  if (kind === "borrow addresses") return [editGroup(first, kind, ""), ...rest];
  return wishes.map((wish) => editGroup(wish, kind, "ab"[pick % 2]!));
}

/** The user takes back the last edit. A key has no way back to a former name. */
export const withdraw = (earlier: readonly Wish[], now: readonly Wish[]): Wish[] =>
  earlier.map((wish) => ({ ...wish, renames: (now.find(({ name }) => name === wish.name) ?? wish).renames }));

/** What stays the same through renames. */
export const lineageOf = (key: string): string => key.replaceAll("x", "");
export const groupOf = (key: string): string => lineageOf(key.slice(0, key.indexOf("-")));
export const isSpare = (key: string): boolean => key.includes("spare");

export const declaredNameOf = ({ name, counted, renames }: Wish): string => name + "x".repeat(counted ? renames : 0);

export const membersOf = (wish: Wish): Member[] =>
  Array.from({ length: wish.count }, (_, index) => {
    const number = index + 1;
    const { pin, stopped = false, handsOff = false, isLarger }: Partial<Wish> = index === 0 ? wish : {};
    const key = `${declaredNameOf(wish)}-${number}${"x".repeat(wish.counted ? 0 : wish.renames)}`;
    return {
      key,
      lineage: `${wish.name}-${number}`,
      number,
      wish,
      pin,
      stopped,
      handsOff,
      cpus: wish.cpus + (isLarger ? 8 : 0),
    };
  });

const runningIn = ({ count, stopped }: Wish): number => (stopped ? count - 1 : count);

export const surges = (wish: Wish): boolean =>
  wish.budget === "surge" || (wish.budget === "half" && runningIn(wish) === 1);

/** Worked out here, apart from the product's arithmetic. */
export function floorOf(wish: Wish): number {
  const size = runningIn(wish);
  return { none: 0, half: (size + 1) >> 1, "one down": Math.max(0, size - 1), surge: size }[wish.budget];
}
