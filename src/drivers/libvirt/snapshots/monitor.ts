import * as z from "zod/mini";
import { DroverError, throwIfAborted } from "../../../base/errors.js";
import type { Guest } from "../change/guest.js";
import { diskAt } from "../domain/devices.js";
import type { DiskLayout } from "../domain/layout.js";
import { decodeReply, encodeCommand } from "../guest/qmp.js";
import type { RpcClient } from "../rpc/client.js";
import { CALL } from "../rpc/procedures.js";
import { attributeOf, parseXml } from "../xml.js";

// libvirt's own internal snapshot of a running guest pauses it until all its memory is written, and refuses UEFI and
// host devices. QEMU can take one of the disks alone in an instant, so it is asked directly.

const nodesSchema = z.array(
  z.object({
    "node-name": z.string(),
    image: z.object({ snapshots: z.optional(z.array(z.object({ id: z.string(), name: z.string() }))) }),
  }),
);

async function tell<T>(
  client: RpcClient,
  { session: { context }, ref }: Guest,
  command: string,
  given: object,
  result: z.ZodMiniType<T>,
): Promise<T> {
  throwIfAborted(context.signal);
  context.beforeWrite();
  return decodeReply(command, await client.call(CALL.tellQemu, ref, encodeCommand(command, given), 0), result);
}

/** QEMU's names for the top layers of a running guest's disks. */
export async function nodesOf({ session, ref, name }: Guest, disks: readonly DiskLayout[]): Promise<string[]> {
  const live = parseXml(await session.read(CALL.domainXml, ref, 0));
  return disks.map(({ target }) => {
    const index = attributeOf(diskAt(live, target), "source", "index");
    if (index !== undefined) return `libvirt-${index}-format`;
    const message = `libvirt on ${session.name} does not number the disk ${target} of ${name}. Stop the VM first.`;
    throw new DroverError("unsupported", message, { host: session.name });
  });
}

/** Snapshots all the disks at one instant, or none. */
export async function snapshotNodes(
  client: RpcClient,
  guest: Guest,
  nodes: readonly string[],
  name: string,
): Promise<void> {
  const actions = nodes.map((device) => ({ type: "blockdev-snapshot-internal-sync", data: { device, name } }));
  await tell(client, guest, "transaction", { actions }, z.unknown());
}

/** Deletes every snapshot of this name inside the disks. */
export function purgeNodes(guest: Guest, nodes: readonly string[], name: string): Promise<void> {
  return guest.session.borrow(async (client) => {
    const all = await tell(client, guest, "query-named-block-nodes", { flat: true }, nodesSchema);
    for (const { "node-name": device, image } of all.filter((node) => nodes.includes(node["node-name"]))) {
      for (const { id } of image.snapshots?.filter((it) => it.name === name) ?? [])
        await tell(client, guest, "blockdev-snapshot-delete-internal-sync", { device, id, name }, z.unknown());
    }
  });
}
