import type { Actor } from "../actor.js";
import type { Member } from "../wish.js";

interface Declaration {
  actor: Actor;
  /** The applies of the fleet that had ended before this one began. */
  earlier: Actor[];
  hasEnded?: boolean;
  hasSucceeded?: boolean;
}

/** What a VM may have been told: by its fleet's last apply that succeeded, and by any that has begun since. */
export class Declarations {
  private all: Declaration[] = [];

  private of(fleet: string | null): Declaration[] {
    return this.all.filter(({ actor }) => actor.fleet === fleet);
  }

  begin(actor: Actor): void {
    const earlier = this.of(actor.fleet).flatMap((it) => (it.hasEnded ? [it.actor] : []));
    this.all.push({ actor, earlier });
  }

  end(actor: Actor, hasSucceeded: boolean): void {
    const own = this.all.find((it) => it.actor === actor);
    if (!own) return;
    Object.assign(own, { hasEnded: true, hasSucceeded });
    if (hasSucceeded) this.all = this.all.filter((it) => !own.earlier.includes(it.actor));
  }

  /** Whether any of them says so of the key. */
  possibly(fleet: string | null, key: string, holds: (member: Member, actor: Actor) => unknown): boolean {
    return this.of(fleet).some(({ actor }) => {
      const member = actor.memberAt(key);
      return member && holds(member, actor);
    });
  }

  /** Whether an apply that succeeded said so of the key, and none has said otherwise since. */
  surely(fleet: string | null, key: string, holds: (member: Member, actor: Actor) => unknown): boolean {
    const isSettled = this.of(fleet).some(({ actor, hasSucceeded }) => hasSucceeded && actor.memberAt(key));
    return isSettled && !this.possibly(fleet, key, (member, actor) => !holds(member, actor));
  }
}
