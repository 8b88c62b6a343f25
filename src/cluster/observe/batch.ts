import type { Sighting, VmRef } from "../../drivers/observed.js";

type Lookup = (refs: readonly VmRef[]) => Promise<Sighting>;

/** Joins the look-ups that wait at one time into one call. None joins a call that has begun, whose view may be old. */
export function batchLookups(lookup: Lookup): Lookup {
  let previous: Promise<unknown> = Promise.resolve();
  let open: { refs: Map<string, VmRef>; answer: Promise<Sighting> } | undefined;
  return (refs) => {
    if (!open) {
      const gathered = new Map<string, VmRef>();
      const answer = previous.then(() => {
        open = undefined;
        return lookup([...gathered.values()]);
      });
      previous = answer.catch(() => {});
      open = { refs: gathered, answer };
    }
    for (const ref of refs) open.refs.set(`${ref.uid}/${ref.id}`, ref);
    return open.answer;
  };
}
