import type { Problem } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { describeLoss, type Loss } from "../../../model/loss.js";
import type { Removal } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { Found } from "../../observed.js";
import type { Volume, VolumeSnapshot } from "../api/wire.js";
import type { Call } from "../connection.js";
import { diskName } from "../labels.js";
import { type Detail, isGuest } from "../read/found.js";
import { type Holdings, readHoldings } from "../read/holdings.js";
import { attachmentsOf, bootsFromVolume, isRescued, neverRan } from "../read/server-state.js";
import { nameSnapshots } from "../read/snapshots.js";
import { hasTpm } from "../read/tpm.js";
import { ephemeralLosses, lockedMessage, rescuedMessage, TPM_STATE } from "./consequences.js";

export const nameVolume = ({ id, name }: Volume): string => printable(`volume ${name ? `${name} (${id})` : id}`);

const isDeletedByNova = ({ detail: { server } }: Found<Detail>, volume: Volume): boolean =>
  !!server && attachmentsOf(server).some(({ id, delete_on_termination }) => id === volume.id && delete_on_termination);

const snapshotsOf = ({ foreignSnapshots }: Holdings, { id }: Volume): VolumeSnapshot[] =>
  foreignSnapshots.filter(({ volume_id }) => volume_id === id);

const isShared = (have: Found<Detail>, { attachments }: Volume): boolean =>
  attachments.some(({ server_id }) => server_id !== have.id);

/** The volumes that are not Drover's to delete, and that Nova deletes with the server. */
export const goingWithServer = (have: Found<Detail>, holdings: Holdings): Volume[] =>
  holdings.others.filter(
    (volume) => isDeletedByNova(have, volume) && !isShared(have, volume) && snapshotsOf(holdings, volume).length === 0,
  );

/** Why the deletion would fail halfway, or take a kept disk with it. */
export function findRemovalObstacles(have: Found<Detail>, holdings: Holdings): Problem[] {
  const messages = [
    ...(isGuest(have) && have.detail.server.locked ? [lockedMessage(have)] : []),
    ...(isGuest(have) && isRescued(have.detail.server) ? [rescuedMessage(have)] : []),
    ...holdings.snapshots
      .filter(({ image }) => image?.protected)
      .map(({ name }) => printable(`The image of its snapshot ${name} is protected in Glance. Lift that first.`)),
    ...holdings.staying
      .filter((volume) => isDeletedByNova(have, volume))
      .map((volume) => `Nova would delete the kept ${nameVolume(volume)}. Switch delete_on_termination off for it.`),
    ...holdings.doomed.flatMap((volume) => {
      const [subject, held] = [`Cinder cannot delete the ${nameVolume(volume)}`, snapshotsOf(holdings, volume)];
      if (isShared(have, volume)) return `${subject} while another server has it. Detach it there.`;
      return held.length > 0 ? `${subject} while it is in ${nameSnapshots(held)}. Delete that, or keep the disk.` : [];
    }),
  ];
  return messages.map((message) => ({ path: "", message }));
}

export async function assessRemoval(
  call: Call,
  have: Found<Detail>,
  keep: readonly string[],
): Promise<Removal | Refusal> {
  const holdings = await readHoldings(call.api, have, keep);
  const refused = findRemovalObstacles(have, holdings);
  if (refused.length > 0) return { refused };

  const going = goingWithServer(have, holdings);
  const isRoot = ({ id }: Volume): boolean => id === have.detail.rootVolume?.id;
  const guest = isGuest(have) && !neverRan(have.detail.server) ? have : undefined;
  const losesRoot = guest && (!bootsFromVolume(guest.detail.server) || going.some(isRoot));
  const losses: Loss[] = [
    ...(losesRoot ? [{ kind: "root-disk" } as const] : []),
    ...holdings.doomed.map((volume): Loss => ({ kind: "disk", name: diskName(volume) })),
    ...going.filter((volume) => !isRoot(volume)).map((volume): Loss => ({ kind: "other", what: nameVolume(volume) })),
    ...(guest ? ephemeralLosses(guest.detail.server) : []),
    ...(guest && (await hasTpm(call, guest)) ? [TPM_STATE] : []),
    ...holdings.snapshots.filter(({ isWhole }) => isWhole).map(({ name }): Loss => ({ kind: "snapshot", name })),
  ];
  const left = [...holdings.others.filter((volume) => !going.includes(volume)), ...holdings.lent];
  return {
    losses: [...new Map(losses.map((loss) => [describeLoss(loss), loss])).values()],
    warnings: left.map(
      (volume) =>
        `Deleting ${printable(have.name)} leaves its ${isRoot(volume) ? "root " : ""}${nameVolume(volume)} behind.`,
    ),
  };
}
