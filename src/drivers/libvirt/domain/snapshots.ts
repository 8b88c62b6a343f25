import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL, type SnapshotRef } from "../rpc/procedures.js";
import { parseXml, type XmlElement } from "../xml.js";
import type { Domain } from "./domain.js";

export interface Snapshot {
  ref: SnapshotRef;
  /** Its `<domainsnapshot>`, which holds the domain as it was. */
  definition: XmlElement;
}

/** A domain's snapshots, whoever took them, in no order. `flags` are those of their XML. */
export async function readSnapshots({ session, ref }: Domain, flags = 0): Promise<Snapshot[]> {
  const refs = (await unlessFault(session.read(CALL.listSnapshots, ref, 1, 0), FAULT.noSupport)) ?? [];
  const read = async (snapshot: SnapshotRef): Promise<Snapshot[]> => {
    const xml = await unlessFault(session.read(CALL.snapshotXml, snapshot, flags), FAULT.noSnapshot);
    return xml === undefined ? [] : [{ ref: snapshot, definition: parseXml(xml) }];
  };
  return (await Promise.all(refs.map(read))).flat();
}
