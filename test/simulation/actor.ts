import type { Plan, Step } from "drover";
import type { Lan } from "./addresses.js";
import type { Operation, Round } from "./history.js";
import { groupOf, isSpare, lineageOf, type Member, membersOf, type Wish } from "./wish.js";

/** What a user asks of one runner. */
export interface Order {
  name: string;
  operation: Operation;
  fleet: string;
  /** Of every fleet. */
  wishes: readonly Wish[];
  lan: Lan;
  allow?: Round["allow"];
  pick?: number;
  /** The VMs to restore. By default all. */
  keys?: string[];
  /** A plan that was reviewed, and the wishes that it was made from. */
  reviewed?: { plan: Plan; wishes: readonly Wish[] } | undefined;
  /** Hosts may be filled beyond their memory, and no room is kept for the loss of one. */
  overcommits?: boolean;
}

/** A runner, as far as the checker needs to know it. */
export class Actor implements Order {
  declare readonly name: string;
  declare readonly operation: Operation;
  declare readonly fleet: string;
  declare readonly wishes: readonly Wish[];
  declare readonly lan: Lan;
  declare readonly allow: Order["allow"];
  declare readonly pick: Order["pick"];
  declare readonly keys: Order["keys"];
  declare readonly reviewed: Order["reviewed"];
  declare readonly overcommits: Order["overcommits"];
  /** By lineage. */
  readonly members: Map<string, Member>;
  /** The steps of every plan that it has announced. */
  readonly steps: Step[] = [];
  /** The members that were out of the balancer at some time without this runner having taken them out. */
  readonly inherited = new Set<string>();
  /** The VMs whose last write took effect and was never answered. */
  readonly unanswered = new Set<string>();
  /** Whether the cluster could bear the loss of any one host when it started. */
  wasTolerant = false;
  /** Whether one of its members has failed, and so may be reverted. */
  hasFailure = false;
  /** Whether anyone else has changed anything since it started. */
  isDisturbed = false;
  /** The hosts that have been silent at some time since it started. */
  readonly silentHosts = new Set<string>();
  /** The memory that outsiders have put on each host since it started, in MiB. */
  readonly intrusions = new Map<string, number>();
  /** The ids of those VMs. */
  readonly intruders = new Set<string>();

  constructor(
    order: Order,
    /** The ids of the VMs that it was told to adopt, by lineage. */
    readonly adoptable: ReadonlyMap<string, string>,
  ) {
    Object.assign(this, order);
    this.members = new Map(order.wishes.flatMap(membersOf).map((member) => [member.lineage, member]));
  }

  get applies(): boolean {
    return this.operation.endsWith("apply");
  }

  get ownWishes(): Wish[] {
    return this.wishes.filter(({ fleet }) => fleet === this.fleet);
  }

  /** Under `only`, that is the first group or its last member. */
  concerns(key: string): boolean {
    if (this.operation !== "partial apply") return true;
    const [first] = this.ownWishes as [Wish];
    const isWhole = (this.pick ?? 0) % 2 === 0 || isSpare(key);
    return isWhole ? groupOf(key) === first.name : lineageOf(key) === `${first.name}-${first.count}`;
  }

  memberAt(key: string): Member | undefined {
    return this.members.get(lineageOf(key));
  }

  wishFor(key: string): Wish | undefined {
    const name = groupOf(key);
    return this.wishes.find((wish) => wish.name === name);
  }
}
