import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Takeover } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { LostVm } from "../../observed.js";
import { type Operation, poll, timedOut } from "../operation.js";
import { type FoundGuest, toFound } from "../read/guest.js";
import { withNotes } from "../read/notes.js";
import { locate, withView } from "../read/view.js";
import { readComment, sidOf } from "../write/ha.js";
import { writeMark } from "../write/mark.js";
import { OwnedVm } from "../write/owned-vm.js";
import { setPower } from "../write/power.js";

export function listPrepared(operation: Operation): Promise<LostVm[]> {
  return withView(operation, async (view) => {
    const [resources, rows] = await Promise.all([operation.api.haResources(), view.listing()]);
    const comments = new Map(resources.map(({ sid, comment }) => [sid, comment]));
    return rows.flatMap(({ vmid, node }) => {
      const known = readComment(comments.get(sidOf(vmid ?? 0)) ?? "");
      const id = String(vmid);
      return known && node && (known.mark.id ?? id) === id ? [{ ...known, id, host: node }] : [];
    });
  });
}

export async function assessTakeover({ api }: Operation, { id, host }: LostVm): Promise<Takeover | Refusal> {
  const resource = (await api.haResources()).find(({ sid }) => sid === sidOf(Number(id)));
  if (resource && !/^(disabled|ignored)$/.test(resource.state ?? "")) return {};
  const why = resource ? `Its HA resource is ${resource.state}` : "It is not an HA resource";
  const message = `${why}, so Proxmox will not recover it. Once ${host} is off, root can move /etc/pve/nodes/${host}/qemu-server/${id}.conf to another node's folder.`;
  return { refused: [{ path: "failover", message }] };
}

/** No call recovers a VM. The HA manager does so by itself once the node's watchdog has run out, so this waits. */
export async function takeOver(
  operation: Operation,
  lost: LostVm,
  { mark, state }: { mark: Mark; state: "running" | "stopped" },
): Promise<FoundGuest> {
  const found = await poll(operation, async (waitedMs) => {
    const seen = await locate(operation, Number(lost.id));
    if (!seen || seen.detail) return { seen };
    if (waitedMs < operation.settings.waitMs) return undefined;
    throw timedOut(operation, `the HA manager to recover ${lost.name} from ${lost.host}. Check "ha-manager status".`);
  }).then(({ seen }) => seen);
  const present = found?.mark;
  if (!found || present?.uid !== lost.mark.uid) {
    throw new DroverError("not-owned", `VMID ${lost.id} is no longer ${lost.name}, so it was left alone. Plan again.`);
  }
  const vm = new OwnedVm(operation, found);
  await vm.run(async () => {
    // The copy of the mark that `lost` came from may be one write behind.
    if (present.generation <= mark.generation) {
      await writeMark(vm, withNotes({ ...mark, heldOn: mark.heldOn && vm.guest.node }, vm.notes));
    }
    await setPower(vm, state);
  });
  return toFound(vm.guest);
}
