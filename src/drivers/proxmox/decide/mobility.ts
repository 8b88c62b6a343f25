import type { Mobility } from "../../driver.js";
import type { LocalDisk } from "../api/answers.js";
import type { Operation } from "../operation.js";
import { storages } from "../read/catalog.js";
import { isCloudInitVolume, storageOf } from "../read/config.js";
import { busyWith, type Guest, isHibernated } from "../read/guest.js";
import { threadsByNode } from "../read/nodes.js";
import { unfitTargets } from "./fit.js";

function describeObstacle([kind, what]: [string, unknown]): string {
  const items = Array.isArray(what) ? what.map((item) => (typeof item === "string" ? item : JSON.stringify(item))) : [];
  return `${kind.replace(/[_-]/g, " ")}: ${items.join(", ")}`;
}

function tieOf({ volid, cdrom }: LocalDisk): string | undefined {
  if (cdrom) return `it holds the local CD image ${volid}`;
  if (volid.startsWith("/")) return `it uses the host's disk ${volid}`;
  return /base-\d+-[^/]*\//.test(volid) ? `${volid} is a linked clone on local storage` : undefined;
}

/** A local disk takes its snapshots along only on some storages, and only while it is stopped or replicated. */
async function judgeSnapshots(operation: Operation, guest: Guest, disks: LocalDisk[]): Promise<Mobility | undefined> {
  const held = disks.filter((disk) => disk.referenced_in_snapshot && !disk.is_vmstate);
  if (held.length === 0) return undefined;
  const all = await storages(operation);
  const typeOf = ({ volid }: LocalDisk): string | undefined => all.find(({ id }) => id === storageOf(volid))?.type;
  const names = [...new Set(held.flatMap((disk) => Object.keys(disk.referenced_in_snapshot ?? {})))].join(", ");
  const stuck = held.find(
    (disk) =>
      !/^(zfspool|btrfs)$/.test(typeOf(disk) ?? "") && !(typeOf(disk) === "dir" && disk.volid.endsWith(".qcow2")),
  );
  if (stuck)
    return {
      how: "never",
      reason: `${stuck.volid} is on a local storage that cannot move its snapshots (${names}). Delete them first`,
    };
  if (guest.state === "stopped") return undefined;
  const jobs = held.every((disk) => typeOf(disk) === "zfspool") ? await operation.api.replications() : [];
  const replicas = jobs.flatMap((job) => (job.guest === guest.vmid ? [job.target] : []));
  if (replicas.length === 0) return { how: "cold", reason: `its local disks have snapshots (${names})` };
  const others = [...(await threadsByNode(operation)).keys()].filter(
    (node) => node !== guest.node && !replicas.includes(node),
  );
  return {
    how: "live",
    excluded: Object.fromEntries(others.map((node) => [node, `it has no replica of the snapshots ${names}`])),
  };
}

export async function assessMove(operation: Operation, guest: Guest): Promise<Mobility> {
  // Proxmox answers no question about a locked VM. A move waits for the one under way, and then asks again.
  if (guest.config.lock === "migrate" || guest.haState === "migrate") return { how: "live" };
  const busy = isHibernated(guest) ? "it is hibernated. Resume it first" : busyWith(guest);
  if (busy) return { how: "never", reason: busy };
  const answer = await operation.api.preconditions(guest);
  const mapped = answer["mapped-resources"] ?? [];
  const devices = answer.local_resources?.filter((device) => !mapped.includes(device)) ?? [];
  const disks = answer.local_disks?.filter(({ volid }) => !isCloudInitVolume(volid)) ?? [];
  const tie =
    devices.length > 0 ? `it uses devices of its host: ${devices.join(", ")}` : disks.map(tieOf).find(Boolean);
  if (tie) return { how: "never", reason: tie };
  const bySnapshots = await judgeSnapshots(operation, guest, disks);
  if (bySnapshots?.how === "never") return bySnapshots;

  const usesMapped = mapped.length > 0 && guest.state !== "stopped";
  const how = usesMapped || bySnapshots?.how === "cold" ? "cold" : "live";
  const excluded = {
    ...(!usesMapped && bySnapshots?.excluded),
    ...(await unfitTargets(operation, guest, how === "live")),
  };
  for (const [node, obstacles] of Object.entries(answer.not_allowed_nodes ?? {})) {
    const reason = Object.entries(obstacles).map(describeObstacle).join("; ");
    if (reason) excluded[node] = reason;
  }
  const copies = disks.length > 0 ? "its local disks are copied" : undefined;
  const reason = usesMapped ? `it uses mapped devices: ${mapped.join(", ")}` : (bySnapshots?.reason ?? copies);
  return { how, ...(reason && { reason }), excluded };
}
