import type { LostVm } from "../../observed.js";
import { isCloudInitVolume } from "../read/config.js";
import type { Inquiry } from "./resolved.js";

/** Refuses to build a VM afresh while the one that it replaces has disks on shared storage, which outlive their node. */
export async function checkLost(
  { operation, nodes, storages, problems }: Inquiry,
  { id, host }: LostVm,
): Promise<void> {
  const reachable = storages.filter(
    ({ node, shared, content }) => shared && content.includes("images") && nodes.includes(node),
  );
  const places = [...new Map(reachable.map((storage) => [storage.id, storage])).values()];
  const lists = places.map(({ node, id: storage }) =>
    operation.api.content(node, storage, { content: "images", vmid: Number(id) }),
  );
  const intact = (await Promise.all(lists))
    .flat()
    .map(({ volid }) => volid)
    .filter((volid) => !isCloudInitVolume(volid));
  if (intact.length === 0) return;
  const file = (node: string | undefined): string => `/etc/pve/nodes/${node}/qemu-server/${id}.conf`;
  problems.push({
    path: "",
    message:
      `Its node ${host} is gone, but its disks are intact on shared storage (${intact.join(", ")}), and a new VM would abandon them. ` +
      `Once ${host} is off, run "mv ${file(host)} ${file(places[0]?.node)}" as root on another node, and apply again. ` +
      'To start afresh, delete those volumes with "pvesm free".',
  });
}
