import { mapLimited } from "../../base/concurrency.js";
import type { FleetState } from "../../plan/state/world.js";
import type { Member } from "../../plan/task.js";
import type { Session } from "../session.js";

const STORE_WRITES_AT_ONCE = 32;

/** Wraps a value for `update`, which then writes it only while this runner holds its locks. */
const whileActive =
  <T>(session: Session, value: T) =>
  (): T => {
    session.assertActive();
    return value;
  };

/** Notes the restart that a fleet is in the middle of, or with `undefined` that there is none. */
export async function noteRestart(session: Session, fleet: string, restart: FleetState["restart"]): Promise<void> {
  const { runtime, signal } = session;
  const change = (state: FleetState | undefined): FleetState | undefined => {
    session.assertActive();
    return state || restart ? { wholeOn: [], ...state, restart } : undefined;
  };
  await runtime.books.fleets.update(fleet, change, { signal });
  if (restart) return;
  const restarted = runtime.books.restarted(fleet);
  await mapLimited([...(await restarted.list({ signal })).keys()], STORE_WRITES_AT_ONCE, (uid) =>
    restarted.update(uid, whileActive(session, undefined), { signal }),
  );
}

/** Called while the mark is still pending, so that a VM is never at rest again without this note. */
export async function noteRestarted(session: Session, { fleet, uid }: Member, restartId: string): Promise<void> {
  await session.runtime.books.restarted(fleet).update(uid, whileActive(session, restartId), { signal: session.signal });
}
