import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { LostVm } from "../../observed.js";
import { cpusOf, memoryMiBOf } from "../read/config.js";
import { printDescription, readDescription } from "../read/description.js";
import { type Guest, isUnbuilt } from "../read/guest.js";
import type { OwnedVm } from "./owned-vm.js";

// Proxmox shows a VM's configuration only through its own node. The comment of an HA resource can be read on any node,
// so it holds a copy of the mark, with the VM's name and size in place of the notes.

const LONGEST_COMMENT = 4096;

export const sidOf = (vmid: number): string => `vm:${vmid}`;

function printComment(text: string, { config }: Guest, mark: Mark): string {
  const notes = { name: config.name ?? "", cpus: String(cpusOf(config)), memoryMiB: String(memoryMiBOf(config)) };
  const comment = printDescription(text, { ...mark, notes });
  if (comment.length <= LONGEST_COMMENT) return comment;
  const message = `The mark of ${mark.key} does not fit the ${LONGEST_COMMENT} characters of an HA resource's comment. Declare fewer disks, interfaces or labels, or no failover.`;
  throw new DroverError("invalid-input", message, { vm: mark.key });
}

export function readComment(comment: string): Omit<LostVm, "id" | "host"> | undefined {
  const { mark: copy } = readDescription(comment);
  if (!copy) return undefined;
  const { notes = {}, ...mark } = copy;
  return { name: notes.name ?? mark.key, cpus: Number(notes.cpus ?? 0), memoryMiB: Number(notes.memoryMiB ?? 0), mark };
}

const resourceOf = async ({ operation, guest }: OwnedVm) =>
  (await operation.api.haResources()).find(({ sid }) => sid === sidOf(guest.vmid));

/** Removes an HA resource that Drover added, or its mark from one that was there before. */
export async function leaveHa(vm: OwnedVm, keepsResource = vm.notes.ha !== "added"): Promise<void> {
  if (vm.notes.ha === undefined) return;
  const { api } = vm.operation;
  const resource = await resourceOf(vm);
  const { text } = readDescription(resource?.comment ?? "");
  if (resource && keepsResource) await api.updateHa(resource.sid, text ? { comment: text } : { delete: "comment" });
  else if (resource) await api.deleteHa(resource.sid);
  await vm.note({ ha: undefined });
}

/** Makes the VM an HA resource for as long as its mark asks for failover. */
export async function syncHa(vm: OwnedVm): Promise<void> {
  const { api } = vm.operation;
  const { mark } = vm.guest;
  if (!mark?.rules.failover) return leaveHa(vm);
  if (isUnbuilt(vm.guest) || mark.pending?.action === "delete") return;
  const resource = await resourceOf(vm);
  const comment = printComment(readDescription(resource?.comment ?? "").text, vm.guest, mark);
  if (vm.notes.ha === undefined) await vm.note({ ha: resource ? "found" : "added" });
  const state = vm.guest.state === "stopped" ? "stopped" : "started";
  if (!resource) await api.addHa({ sid: sidOf(vm.guest.vmid), state, comment });
  else if (resource.state === "ignored") await api.updateHa(resource.sid, { state, comment });
  else if (resource.comment?.trimEnd() !== comment) await api.updateHa(resource.sid, { comment });
  await vm.refresh();
}
