import { DroverError, isDroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { assertOwned } from "../../ownership.js";
import { says } from "../api/errors.js";
import type { Edits } from "../decide/editor.js";
import { despiteContention, follow, type Operation, poll, timedOut } from "../operation.js";
import { isDriveSlot } from "../read/config.js";
import { printDescription } from "../read/description.js";
import { busyWith, type FoundGuest, type Guest, isStub } from "../read/guest.js";
import { type Notes, notesOf, withNotes } from "../read/notes.js";
import { locate } from "../read/view.js";

export interface Write {
  edits?: Edits;
  /** The mark to write with them. `null` removes it. */
  mark?: Mark | null;
  /** The user's part of the description. It needs `mark`. */
  text?: string | undefined;
  /** Drives that are removed lose their volumes too. */
  destroys?: boolean;
  /** Keys whose pending change is called off. */
  withdrawn?: readonly string[];
}

const identityOf = (mark: Mark | null | undefined): string => `${mark?.uid} ${mark?.owner} ${mark?.generation}`;

/** The VMID is free again: the VM is gone for certain. */
export class Gone extends DroverError {
  constructor(have: FoundGuest) {
    super("not-found", `${have.name} (VMID ${have.id}) no longer exists. Plan again.`, { vm: have.mark?.key });
  }
}

/**
 * A VM that is being changed. Each read checks that it is still ours, and each configuration write carries the digest
 * of that read, so that it cannot land on a VM that has changed hands in between.
 */
export class OwnedVm {
  private latest: Guest | undefined;
  private lastSent: string | undefined;

  constructor(
    readonly operation: Operation,
    private owner: FoundGuest,
  ) {}

  get guest(): Guest {
    const guest = this.latest ?? this.owner.detail;
    if (guest) return guest;
    throw new DroverError(
      "not-owned",
      `Guest ${this.owner.id} is not a VM that Drover can read, so it was left alone.`,
    );
  }

  get notes(): Notes {
    return notesOf(this.guest.mark);
  }

  get label(): string {
    return `${this.guest.config.name ?? this.owner.name} (VMID ${this.owner.id})`;
  }

  /** Reads it wherever it is now, busy or not. `undefined` if it is in a state in which it shows no mark. */
  async look(): Promise<Guest | undefined> {
    const found = await locate(this.operation, Number(this.owner.id), this.latest?.node ?? this.owner.host);
    if (!found) throw new Gone(this.owner);
    const guest = found.detail;
    if (found.opaque && found.phase !== "busy") {
      const details = { vm: this.owner.mark?.key, host: found.host ?? undefined, retryable: true };
      throw new DroverError("unreachable", `${this.owner.name} cannot be read: ${found.reason}.`, details);
    }
    if (guest ? isStub(guest) : found.opaque) return undefined;
    if (identityOf(found.mark) === this.lastSent) this.owner = found;
    assertOwned(this.owner, found);
    if (!guest || (!found.mark && guest.config.smbios1 !== this.owner.detail?.config.smbios1)) {
      throw new DroverError(
        "not-owned",
        `VMID ${found.id} now belongs to another guest, which was left alone. Plan again.`,
      );
    }
    this.latest = guest;
    return guest;
  }

  /** Reads it until nothing else is working on it. */
  refresh(): Promise<Guest> {
    return poll(this.operation, async (waitedMs) => {
      const guest = await this.look();
      const reason = guest ? busyWith(guest) : "it is being made or destroyed";
      if (!reason) return guest;
      if (waitedMs < this.operation.settings.waitMs) return undefined;
      throw timedOut(
        this.operation,
        `${this.label}: ${reason}. If no task is running, run "qm unlock ${this.owner.id}".`,
      );
    });
  }

  async write({ edits = {}, mark, text = this.guest.text, destroys, withdrawn = [] }: Write): Promise<void> {
    const { api } = this.operation;
    const all =
      mark === undefined ? edits : { ...edits, description: printDescription(text, mark ?? undefined) || null };
    const params: Record<string, string> = { digest: this.guest.digest };
    const removed = Object.keys(all).filter((key) => all[key] === null);
    for (const [key, value] of Object.entries(all)) if (value !== null) params[key] = value;
    if (removed.length > 0) Object.assign(params, { delete: removed.join(",") }, destroys && { force: "1" });
    // A description that an earlier write left pending would replace the mark.
    const reverted =
      "description" in this.guest.pending && mark === undefined ? [...withdrawn, "description"] : withdrawn;
    if (reverted.length > 0) params.revert = reverted.join(",");
    if (mark !== undefined) this.lastSent = identityOf(mark);
    try {
      // Work on volumes can outlast a request, so it runs as a task.
      if (Object.keys(all).some(isDriveSlot)) await follow(this.operation, await api.postConfig(this.guest, params));
      else await api.putConfig(this.guest, params);
    } catch (error) {
      const failedHalfway =
        isDroverError(error, "platform") && (says(error, "inSnapshot") || !says(error, "hotplugFailed"));
      if (failedHalfway) await this.withdraw(all).catch(() => undefined);
      throw error;
    }
    await this.refresh();
  }

  /**
   * A write that fails halfway leaves its keys pending, and the next start or write would carry them out. A volume
   * that it has allocated stays pending, for the next attempt to use.
   */
  private async withdraw(edits: Edits): Promise<void> {
    const before = this.guest.pending;
    const { pending, digest } = await this.refresh();
    const stuck = Object.keys(edits).filter(
      (key) => key in pending && !(key in before && edits[key] !== null) && !(isDriveSlot(key) && pending[key]),
    );
    if (stuck.length === 0) return;
    await this.operation.api.putConfig(this.guest, { digest, revert: stuck.join(",") });
    await this.refresh();
  }

  /** The present mark with some notes changed. */
  noted(changes: Notes): Mark {
    const { mark } = this.guest;
    if (mark) return withNotes(mark, { ...this.notes, ...changes });
    throw new DroverError("not-owned", `${this.label} has no mark, so it was left alone.`);
  }

  note(changes: Notes): Promise<void> {
    return this.write({ mark: this.noted(changes) });
  }

  /** Runs `work` on a fresh read, and again from the start if it loses a lock or the VM changes under it. */
  run<T>(work: (vm: OwnedVm) => Promise<T>): Promise<T> {
    return despiteContention(this.operation, async () => {
      await this.refresh();
      return work(this);
    });
  }
}
