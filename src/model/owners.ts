/** A Pulumi or Terraform resource: the token that it minted, and its stack unless it did not say. */
export interface Owner {
  owner: string;
  stack?: string;
}

/** Who owns a VM or an allocation. It is deleted by the last owner to let go. */
export interface Ownership extends Partial<Owner> {
  /** The resources of other stacks that owned it first and have not let go. */
  coOwners?: Owner[];
}

/** A resource that asks for ownership. `takeOver` puts other stacks out if it is true, and is refused if it is false. */
export interface Claimant extends Owner {
  takeOver?: boolean;
}

export const ownersOf = ({ owner, stack, coOwners = [] }: Ownership = {}): Owner[] =>
  owner === undefined ? [] : [{ owner, stack }, ...coOwners];

export const isOwnedBy = (ownership: Ownership | undefined, token: string): boolean =>
  ownersOf(ownership).some(({ owner }) => owner === token);

function toOwnership([first, ...coOwners]: Owner[]): Ownership {
  return { owner: first?.owner, stack: first?.stack, coOwners: coOwners.length > 0 ? coOwners : undefined };
}

/** The owners that stay beside `claimant`. It succeeds a resource of its own stack, which was renamed or half made. */
export function rivalsOf(ownership: Ownership | undefined, claimant: Claimant): Owner[] {
  if (claimant.takeOver) return [];
  return ownersOf(ownership).filter(({ owner, stack }) => owner !== claimant.owner && stack !== claimant.stack);
}

/** The ownership once `claimant` has its part. Stacks that already share keep their order, so no run rewrites it. */
export function claim(ownership: Ownership | undefined, claimant: Claimant | undefined): Ownership {
  if (!claimant) return toOwnership(ownersOf(ownership));
  const rivals = rivalsOf(ownership, claimant);
  const place = ownersOf(ownership).findIndex(({ owner }) => owner === claimant.owner);
  return toOwnership(rivals.toSpliced(Math.max(place, 0), 0, { owner: claimant.owner, stack: claimant.stack }));
}

export const letGo = (ownership: Ownership, token: string): Ownership =>
  toOwnership(ownersOf(ownership).filter(({ owner }) => owner !== token));

export const describeStacks = (owners: readonly Owner[]): string =>
  owners
    .map(({ stack }) => (stack === undefined ? "a resource of an unrecorded stack" : `the stack ${stack}`))
    .join(" and ");

/** What to say about sharing `what` with other stacks, if anything. With `isRefused`, nothing may be done. */
export function judgeSharing(
  what: string,
  ownership: Ownership | undefined,
  claimant: Claimant,
): { message: string; isRefused: boolean } | undefined {
  const others = rivalsOf(ownership, { ...claimant, takeOver: false });
  if (others.length === 0) return undefined;
  const stacks = describeStacks(others);
  if (claimant.takeOver) return { message: `${what} is taken from ${stacks}, as takeOver allows.`, isRefused: false };
  if (claimant.takeOver === false && !isOwnedBy(ownership, claimant.owner)) {
    return {
      message: `${what} belongs to ${stacks}, and takeOver is false. Give each stack a name of its own.`,
      isRefused: true,
    };
  }
  const advice = "It is not deleted until the other has let go of it, or takeOver is true.";
  return { message: `${what} is shared with ${stacks}. ${advice}`, isRefused: false };
}
