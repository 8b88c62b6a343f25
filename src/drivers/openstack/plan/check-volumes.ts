import { printable } from "../../../base/text.js";
import type { Found } from "../../observed.js";
import { listVolumeSnapshots, listVolumes } from "../api/collections.js";
import { namedSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import { diskName, UID } from "../labels.js";
import type { Detail } from "../read/found.js";
import { nameSnapshots } from "../read/snapshots.js";
import { listOnce, pick } from "./look-up.js";
import { OPTIONS_PATH, type Subject } from "./resolved.js";

const VOLUME_TYPE_ON_CREATE = 67;
const VOLUME_TYPES = { service: "volume", path: "/types", key: "volume_types", schema: namedSchema } as const;

async function checkNew(call: Call, { vm, options, guest, refuse }: Subject): Promise<void> {
  const added = (vm.disks ?? []).flatMap(({ name, storage }, index): [string, string | undefined][] =>
    guest?.disks.some((disk) => disk.name === name) ? [] : [[storage ? `disks[${index}].storage` : "storage", storage]],
  );
  const isNewRoot = options.bootFromVolume && !guest;
  const volumes = new Map(isNewRoot ? [...added, ["storage", undefined]] : added);
  if (volumes.size === 0) return;
  if (!(await call.api.offers("volume"))) {
    return refuse(isNewRoot ? `${OPTIONS_PATH}.bootFromVolume` : "disks", "This cloud has no volume service (Cinder).");
  }
  if (isNewRoot && vm.storage && (await call.api.access()).microversion < VOLUME_TYPE_ON_CREATE) {
    refuse("storage", `A root volume's type needs Nova's microversion 2.${VOLUME_TYPE_ON_CREATE} (Stein).`);
  }
  for (const [path, type = vm.storage] of volumes) {
    if (type) pick("volume type", type, await listOnce(call, VOLUME_TYPES), (why) => refuse(path, why));
  }
}

/** A disk that the mark names and the VM lacks was deleted, or was given to another server. */
async function checkMissing({ api }: Call, { vm, guest, refuse, warn }: Subject, have: Found<Detail>): Promise<void> {
  const { mark } = have;
  if (!mark) return;
  for (const [index, { name }] of (vm.disks ?? []).entries()) {
    const isThere = have.detail.volumes.some(
      (volume) => diskName(volume) === name && (guest || volume.attachments.every((it) => it.server_id === have.id)),
    );
    if (isThere || !mark.disks.some((disk) => disk.name === name)) continue;
    const volume = (await listVolumes(api, { [UID]: mark.uid })).find((one) => diskName(one) === name);
    const holder = volume?.attachments.find(({ server_id }) => server_id !== have.id)?.server_id;
    if (holder) refuse(`disks[${index}]`, `Its volume ${volume?.id} is attached to server ${holder}. Detach it there.`);
    else if (!volume && guest)
      warn(`The volume of ${vm.name}'s disk ${name} has been deleted, so it gets an empty one.`);
  }
}

/** Cinder deletes no volume that has a snapshot, and says so only once it has been detached. */
async function checkDropped({ api, context }: Call, { vm, refuse }: Subject, have: Found<Detail>): Promise<void> {
  const isDropped = (name: string): boolean =>
    !!have.mark?.disks.some((disk) => disk.name === name) && vm.disks?.every((disk) => disk.name !== name) === true;
  for (const { id, name } of have.disks.filter((disk) => isDropped(disk.name))) {
    const all = await context.once("volume snapshots", () => listVolumeSnapshots(api));
    const held = all.filter(({ volume_id }) => volume_id === id);
    if (held.length === 0) continue;
    refuse(
      "disks",
      printable(`The disk ${name} cannot be removed while it is in ${nameSnapshots(held)}. Delete that first.`),
    );
  }
}

export async function checkVolumes(call: Call, subject: Subject, have: Found<Detail> | undefined): Promise<void> {
  await checkNew(call, subject);
  if (have) await Promise.all([checkMissing(call, subject, have), checkDropped(call, subject, have)]);
}
