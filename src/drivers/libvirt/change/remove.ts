import { DroverError } from "../../../base/errors.js";
import { assertOwned } from "../../ownership.js";
import type { Site } from "../connect/site.js";
import { removeDisks } from "../domain/devices.js";
import { isActive, readDomain } from "../domain/domain.js";
import { NVRAM_FOLDER, nvramFor, tpmStateOf } from "../domain/firmware.js";
import { readDisks } from "../domain/layout.js";
import { disable } from "../domain/machine.js";
import { type LibvirtFound, managedDisks } from "../observe/found.js";
import { SNAPSHOT_METADATA_ONLY } from "../rpc/constants.js";
import { FAULT, unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { withFile } from "../storage/folder.js";
import { overlaysAmong, readHoldings } from "../storage/holdings.js";
import { poolsOf } from "../storage/pools.js";
import { sweep } from "../storage/sweep.js";
import { deleteVolume } from "../storage/volumes.js";
import { childOf, removeChildren } from "../xml.js";
import { changedMeanwhile, findGuest, Guest } from "./guest.js";
import { renameDomain } from "./naming.js";
import { cutPower, stop } from "./power.js";
import { doomedVolumes, leavingFiles, uidOf, whyNotRemove } from "./removal.js";

/** Turns the domain into one that cannot start, and that holds only the mark and the kept disks. */
async function retire(guest: Guest, kept: readonly string[], keep: readonly string[]): Promise<void> {
  const holdings = await readHoldings(guest.domain);
  const obstacle = whyNotRemove(guest.domain, holdings, keep);
  if (obstacle)
    throw new DroverError("blocked", `${guest.name} was not deleted. ${obstacle}`, { host: guest.session.name });
  // Only data that stays is worth a clean shutdown.
  await (kept.length > 0 ? stop(guest) : cutPower(guest));
  await guest.setAutostart(false);
  const { mark, ref, notes } = guest.domain;
  const definition = await guest.definition();
  const leaving = readDisks(definition).filter(({ target }) => !kept.includes(target));
  removeDisks(
    definition,
    leaving.map(({ target }) => target),
  );
  removeChildren(childOf(definition, "devices"), ({ name }) => name === "interface" || name === "hostdev");
  disable(definition);
  const alias = { name: guest.name, domain: ref.name };
  const files = { leaving: leavingFiles(guest.domain, holdings, keep), spared: notes.spared };
  await guest.define(definition, { mark, notes: { retired: true, unfinished: "delete", alias, ...files } });
  for (const snapshot of holdings.snapshots) {
    await unlessFault(guest.session.send(CALL.deleteSnapshot, snapshot.ref, SNAPSHOT_METADATA_ONLY), FAULT.noSnapshot);
  }
}

/** Forgets a domain for good. One that went from UEFI to BIOS no longer names its variables, so libvirt leaves them. */
async function erase(guest: Guest): Promise<void> {
  const { mark, firmware, ref } = guest.domain;
  if (firmware === "bios" && mark?.digests.firmware !== undefined) {
    await unlessFault(withFile(guest.session, nvramFor(ref.uuid), deleteVolume));
  }
  await guest.forget();
}

export async function remove(site: Site, have: LibvirtFound, keep: readonly string[]): Promise<void> {
  const uid = uidOf(have);
  const guest = have.phase === "remnant" ? undefined : await findGuest(site, have);
  const kept = guest ? managedDisks(guest.domain).filter(({ name }) => keep.includes(name)) : [];
  if (guest)
    await retire(
      guest,
      kept.map(({ target }) => target),
      keep,
    );
  const { volumes, warnings } = await doomedVolumes(site, have, guest?.domain, keep, "now");
  const overlays = guest ? overlaysAmong(guest.domain.notes.leaving, await poolsOf(guest.session)) : [];
  // With no domain of ours, any domain that has taken the id protects its volumes like every other.
  const spared = await sweep(site, [...overlays, ...volumes], guest?.ref.uuid);
  for (const warning of warnings) site.context.warn?.(warning);
  if (!guest) return;
  if (kept.length === 0) return erase(guest);

  const { name } = guest;
  const { mark, notes } = guest.domain;
  await renameDomain(guest, `drover-kept-${uid}`);
  const disks = kept.map((disk) => ({
    ...mark?.disks.find((it) => it.name === disk.name),
    name: disk.name,
    keep: true,
  }));
  const retained = mark && { ...mark, disks, pending: undefined };
  await guest.write(retained, {
    unfinished: undefined,
    leaving: undefined,
    spared: [...(notes.spared ?? []), ...spared],
    alias: { name, domain: guest.ref.name },
  });
}

/** Forgets one copy of a domain, and touches no volume. Its TPM state may be the only one, so that stays too. */
export async function discard(site: Site, copy: LibvirtFound): Promise<void> {
  const domain = await readDomain(site.on(copy.host), copy.id);
  if (!domain) return;
  assertOwned(copy, domain);
  if (copy.state === "stopped" && isActive(domain)) throw changedMeanwhile(copy.name, copy.host, "has been started");
  await new Guest(site, domain).forget({ keepsNvram: true, keepsTpm: true });
  const left = [domain.hasTpm && tpmStateOf(copy.id), domain.nvram?.startsWith(NVRAM_FOLDER) && domain.nvram];
  for (const path of left.filter(Boolean)) site.context.warn?.(`Its stale copy leaves ${path} on ${copy.host}.`);
}
