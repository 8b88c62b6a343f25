import type { RolloutPolicy } from "./policy.js";
import type { Member } from "./run.js";

/** Members in the order of the policy. Equals stay as they were given. */
export async function inPolicyOrder<T>(members: Member<T>[], order: RolloutPolicy<T>["order"]): Promise<Member<T>[]> {
  if (!order) return members;
  if (order.length > 1) {
    return members.toSorted((a, b) => {
      const answer = order(a.item, b.item);
      if (typeof answer !== "number") throw new TypeError("A comparator must return a number.");
      return answer;
    });
  }
  const rankOf = async (member: Member<T>) => ({ member, rank: await order(member.item, member.item) });
  const ranked = await Promise.all(members.map(rankOf));
  return ranked.sort((a, b) => Number(a.rank > b.rank) - Number(a.rank < b.rank)).map(({ member }) => member);
}

/** Members that wait for their turn. Work near the front costs the same however long the queue is. */
export class Queue<T> {
  private readonly lastFirst: Member<T>[];
  private readonly places: Map<Member<T>, number>;

  constructor(members: Member<T>[]) {
    this.lastFirst = members.toReversed();
    this.places = new Map(members.map((member, place) => [member, place]));
  }

  get first(): Member<T> | undefined {
    return this.lastFirst.at(-1);
  }

  list(): Member<T>[] {
    return this.lastFirst.toReversed();
  }

  remove(member: Member<T>): void {
    this.lastFirst.splice(this.lastFirst.lastIndexOf(member), 1);
  }

  /** Puts a member back where it was. */
  restore(member: Member<T>): void {
    const place = this.places.get(member) ?? 0;
    const behind = this.lastFirst.findLastIndex((other) => (this.places.get(other) ?? 0) > place);
    this.lastFirst.splice(behind + 1, 0, member);
  }
}
