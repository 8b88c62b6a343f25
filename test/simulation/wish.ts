import type { Fleet, GroupRollout } from "drover";
import type { GroupTraits, Round } from "./history.js";

export const FLEET = "shop";
export const SECRET = "hunter2";
export const INTERVAL_MS = 4000;

/** One group as the user wants it now. */
export interface Wish extends Omit<GroupTraits, "count"> {
  count: number;
  name: string;
  cpus: number;
  image: string;
  tag: number;
  /** Members are named `web-1`, then `web-1x`, `web-1xx` and so on. */
  renames: number;
}

export const firstWishes = (groups: readonly GroupTraits[]): Wish[] =>
  groups.map((traits, index) => ({ ...traits, name: index ? "api" : "web", cpus: 1, image: "v", tag: 0, renames: 0 }));

export const mend = (wish: Wish): Wish => ({ ...wish, image: wish.image.replace("broken", "v") });

export function edit(wish: Wish, kind: Round["edit"]): Wish {
  const next = { ...wish };
  if (kind.endsWith("resize")) next.cpus++;
  if (kind.startsWith("grow")) next.count++;
  if (kind.startsWith("shrink")) next.count = Math.max(1, wish.count - 1);
  if (kind === "image") next.image = `${mend(wish).image}+`;
  if (kind === "broken image") next.image = wish.image.replace("v", "broken");
  if (kind === "rename") next.renames++;
  if (kind === "retag") next.tag++;
  return next;
}

/** What stays the same through renames. */
export const lineageOf = (key: string): string => key.replace(/x+$/, "");
export const groupOf = (key: string): string => key.slice(0, 3);
export const isSpare = (key: string): boolean => key.includes("spare");

export const keysOf = ({ name, count, renames }: Wish): string[] =>
  Array.from({ length: count }, (_, index) => `${name}-${index + 1}${"x".repeat(renames)}`);

const surges = ({ budget, count }: Wish): boolean => budget === "surge" || (budget === "half" && count === 1);

/** Worked out here, apart from the product's arithmetic. */
export function floorOf({ budget, count }: Wish): number {
  return { none: 0, half: (count + 1) >> 1, "one down": count - 1, surge: count }[budget];
}

function policyOf(wish: Wish): GroupRollout {
  const budgets = {
    none: {},
    half: { minAvailable: "50%" },
    "one down": { maxUnavailable: 1 },
    surge: { minAvailable: "100%" },
  };
  return {
    ...budgets[wish.budget],
    ...(surges(wish) && { surge: 1 }),
    ...(wish.serial !== "no" && { serial: wish.serial === "one" ? 1 : [1, "100%"] }),
    ...(wish.probed && { health: { tcp: { port: 80 } } }),
    healthInterval: `${INTERVAL_MS}ms`,
    healthTimeout: "20s",
    minReady: wish.minReady ? "4s" : "0s",
    onFailure: wish.revert ? "revert" : "stop",
    maxFailures: wish.tolerant ? 2 : 0,
  };
}

/** A spare cannot stand in for a member that has a kept disk, and a group may come to need spares by shrinking. */
const hasKeptDisk = ({ keptDisk, budget }: Wish): boolean => keptDisk && (budget === "none" || budget === "one down");

export function fleetOf(wishes: readonly Wish[], hooksFor: (wish: Wish) => GroupRollout): Fleet {
  return {
    name: FLEET,
    groups: wishes.map((wish) => ({
      name: wish.name,
      members: keysOf(wish).map((name) => ({
        name,
        formerly: Array.from({ length: wish.renames }, (_, index) => name.slice(0, -index - 1)),
      })),
      vm: {
        image: wish.image,
        cpus: wish.cpus,
        memory: "1GiB",
        tags: [`t${wish.tag}`],
        networks: [{ network: "br0", pool: "lan" }],
        cloudInit: { userData: `#cloud-config\npassword: ${SECRET}` },
        ...(hasKeptDisk(wish) && { disks: [{ name: "data", size: "1GiB", keep: true }] }),
      },
      rollout: { ...policyOf(wish), ...hooksFor(wish) },
    })),
  };
}
