import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { assertOwned } from "../../ownership.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import {
  type Domain,
  hasMigratedAway,
  isActive,
  isInTransit,
  nameOf,
  readDefinition,
  readDomain,
} from "../domain/domain.js";
import { NVRAM_FOLDER } from "../domain/firmware.js";
import { noteForeignDisks } from "../domain/foreign-disks.js";
import { formatDefinition } from "../domain/order.js";
import { type DomainRecord, NAMESPACE, type Notes, PREFIX, recordElement, setRecord } from "../domain/record.js";
import { dropStandby, keepStandby } from "../failover/standby.js";
import { findCopies } from "../observe/copies.js";
import { type LibvirtFound, toFound } from "../observe/found.js";
import { AFFECT, DEFINE_VALIDATE, METADATA, UNDEFINE } from "../rpc/constants.js";
import { FAULT, isFault, unlessFault } from "../rpc/errors.js";
import { CALL, type DomainRef } from "../rpc/procedures.js";
import { formatXml, type XmlElement } from "../xml.js";

const KEEPS_TPM_SINCE = 8_009_000;

export function changedMeanwhile(name: string, host: string | null, what: string): DroverError {
  return new DroverError("busy", `${name} ${what}. Try again.`, { host: host ?? undefined, retryable: true });
}

/** One domain that is being changed. Each write is followed by a fresh read, which must show the expected mark. */
export class Guest {
  readonly session: Session;

  constructor(
    readonly site: Site,
    public domain: Domain,
  ) {
    this.session = domain.session;
  }

  get ref(): DomainRef {
    return this.domain.ref;
  }

  get name(): string {
    return nameOf(this.domain);
  }

  /** The flags that reach every definition that the domain has. */
  get everywhere(): number {
    return (isActive(this.domain) ? AFFECT.live : 0) | (this.domain.isTransient ? 0 : AFFECT.config);
  }

  async refresh(expected: Pick<DomainRecord, "mark"> = this.domain): Promise<Domain> {
    const fresh = await readDomain(this.session, this.ref.uuid);
    const hasLeft = !fresh || (hasMigratedAway(fresh) && !hasMigratedAway(this.domain));
    if (hasLeft) throw changedMeanwhile(this.name, this.session.name, `is no longer on ${this.session.name}`);
    assertOwned({ ...toFound(this.domain, [], new Map()), mark: expected.mark }, fresh);
    this.domain = fresh;
    return fresh;
  }

  definition(): Promise<XmlElement> {
    return readDefinition(this.domain);
  }

  async define(definition: XmlElement, record: DomainRecord, shouldValidate = false): Promise<void> {
    await this.refresh();
    await this.#leaveFailover(record);
    setRecord(definition, record);
    await this.session.send(CALL.define, formatDefinition(definition), shouldValidate ? DEFINE_VALIDATE : 0);
    await keepStandby(await this.refresh(isActive(this.domain) ? this.domain : record));
  }

  /** Gives a transient domain a definition, without which it would vanish when it stops. */
  async persist(): Promise<void> {
    if (this.domain.isTransient) await this.define(await this.definition(), this.domain);
  }

  /** Writes the mark, and `changes` over the notes. */
  async write(given: Mark | undefined, changes: Notes = {}): Promise<void> {
    const mark = given && noteForeignDisks(given, this.domain);
    const notes = { ...this.domain.notes, ...changes };
    // Someone has given up a restore that was cut off, by starting the VM.
    if (!mark?.pending) delete notes.restoring;
    const format = (record: DomainRecord): string => formatXml(recordElement(record));
    const xml = format({ mark, notes });
    if (xml === format(this.domain)) return keepStandby(this.domain);
    await this.refresh();
    await this.#leaveFailover({ mark, notes });
    const isEmpty = xml === format({ notes: {} });
    await this.#setMetadata(METADATA.element, isEmpty ? undefined : xml, PREFIX, NAMESPACE);
    await keepStandby(await this.refresh({ mark }));
  }

  note(changes: Notes): Promise<void> {
    return this.write(this.domain.mark, changes);
  }

  async setText(field: "title" | "description", text: string | undefined): Promise<void> {
    if ((this.domain[field] ?? "") === (text ?? "")) return;
    await this.#setMetadata(METADATA[field], text || undefined);
    await this.refresh();
  }

  async setAutostart(isOn: boolean | undefined): Promise<void> {
    if (isOn === undefined || isOn === this.domain.autostart) return;
    await this.session.send(CALL.setAutostart, this.ref, isOn);
    await this.refresh();
  }

  /**
   * Cuts the power and forgets the domain. UEFI variables outside libvirt's folder may be shared with another copy, and
   * stay whatever `keepsNvram` says.
   */
  async forget({ keepsNvram = false, keepsTpm = false } = {}): Promise<void> {
    const { isTransient, hasTpm, nvram = NVRAM_FOLDER } = await this.refresh();
    if (isActive(this.domain)) {
      await unlessFault(this.session.send(CALL.destroy, this.ref, 0), FAULT.wrongState, FAULT.noDomain);
    }
    if (isTransient) return;
    const variables = !keepsNvram && nvram.startsWith(NVRAM_FOLDER) ? UNDEFINE.nvram : UNDEFINE.keepNvram;
    const tpm = keepsTpm && hasTpm && (await this.session.read(CALL.version)) >= KEEPS_TPM_SINCE ? UNDEFINE.keepTpm : 0;
    const flags = UNDEFINE.managedSave | UNDEFINE.snapshots | UNDEFINE.checkpoints | variables | tpm;
    await unlessFault(this.session.send(CALL.undefine, this.ref, flags), FAULT.noDomain);
  }

  // The standby definition goes first, or a kill would leave one that brings back a VM that has opted out or is deleted.
  async #leaveFailover({ mark, notes }: DomainRecord): Promise<void> {
    if (this.domain.mark?.rules.failover && (!mark?.rules.failover || notes.retired)) await dropStandby(this.domain);
  }

  async #setMetadata(type: number, value: string | undefined, prefix?: string, namespace?: string): Promise<void> {
    try {
      await this.session.send(CALL.setMetadata, this.ref, type, value, prefix, namespace, this.everywhere);
    } catch (error) {
      throw isFault(error, FAULT.wrongState)
        ? changedMeanwhile(this.name, this.session.name, "has just stopped")
        : error;
    }
  }
}

/** The domain that `have` describes, if it is still there, still carries that mark, and is the copy that counts. */
export async function findGuest(site: Site, have: LibvirtFound): Promise<Guest | undefined> {
  const { name, host } = have;
  const session = site.on(host);
  const [here, { answers }] = await Promise.all([readDomain(session, have.id), findCopies(site, have.id)]);
  const others = answers.filter((copy) => copy.session !== session);
  const successor = here ? others.find(isActive) : others[0];
  if (here) assertOwned(have, here);
  if (answers.some(isInTransit)) throw changedMeanwhile(name, host, "is migrating");
  if (here && successor && isActive(here)) {
    const message = `${name} runs on both ${host} and ${successor.session.name}. Choose one with cluster.resolve().`;
    throw new DroverError("conflict", message, { host: session.name });
  }
  if (successor) throw changedMeanwhile(name, host, `has moved to ${successor.session.name}`);
  if (here && hasMigratedAway(here) && !have.migratedAway) throw changedMeanwhile(name, host, `has left ${host}`);
  return here && new Guest(site, here);
}

export async function claimGuest(site: Site, have: LibvirtFound): Promise<Guest> {
  const guest = await findGuest(site, have);
  if (guest) return guest;
  const message = `${have.name} is no longer on ${have.host}. Plan again.`;
  throw new DroverError("not-found", message, { host: have.host ?? undefined, retryable: true });
}
