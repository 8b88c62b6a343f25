import { DroverError } from "../../../base/errors.js";
import { assertOwned } from "../../ownership.js";
import type { Site } from "../connect/site.js";
import { removeDisks } from "../domain/devices.js";
import { isActive, readDomain } from "../domain/domain.js";
import { readDisks } from "../domain/layout.js";
import { disable } from "../domain/machine.js";
import { type LibvirtFound, managedDisks } from "../observe/found.js";
import { ownedVolumes, sweep } from "../storage/sweep.js";
import { childOf, removeChildren } from "../xml.js";
import { changedMeanwhile, findGuest, Guest } from "./guest.js";
import { renameDomain } from "./naming.js";
import { cutPower, stop } from "./power.js";

/** Deletes the uid's volumes wherever a migration left them, but not under another copy of the domain. */
async function sweepEverywhere(site: Site, have: LibvirtFound, uid: string, keep: readonly string[]): Promise<void> {
  const home = site.on(have.host);
  const owners = have.phase === "remnant" ? [uid] : [uid, have.id];
  const elsewhere = await site.poll(async (session) =>
    session === home || (await readDomain(session, have.id)) ? [] : ownedVolumes(session, owners),
  );
  const volumes = [...(await ownedVolumes(home, owners, true)), ...elsewhere.answers.flat()];
  const doomed = volumes.filter(({ role, label }) => role !== "data" || !keep.includes(label));
  await sweep(site, doomed, have.phase === "remnant" ? undefined : have.id);
}

/** Turns the domain into one that cannot start, and that holds only the mark and the kept disks. */
async function retire(guest: Guest, kept: readonly string[]): Promise<void> {
  // Only data that stays is worth a clean shutdown.
  await (kept.length > 0 ? stop(guest) : cutPower(guest));
  await guest.setAutostart(false);
  const { mark, ref } = guest.domain;
  const definition = await guest.definition();
  const leaving = readDisks(definition).filter(({ target }) => !kept.includes(target));
  removeDisks(
    definition,
    leaving.map(({ target }) => target),
  );
  removeChildren(childOf(definition, "devices"), ({ name }) => name === "interface" || name === "hostdev");
  disable(definition);
  const alias = { name: guest.name, domain: ref.name };
  await guest.define(definition, { mark, notes: { retired: true, unfinished: "delete", alias } });
}

export async function remove(site: Site, have: LibvirtFound, keep: readonly string[]): Promise<void> {
  const uid = have.mark?.uid ?? have.remnantOf;
  if (uid === undefined) throw new DroverError("not-owned", `${have.name} has no mark, so it was left alone.`);
  const guest = have.phase === "remnant" ? undefined : await findGuest(site, have);
  const kept = guest ? managedDisks(guest.domain).filter(({ name }) => keep.includes(name)) : [];
  if (guest)
    await retire(
      guest,
      kept.map(({ target }) => target),
    );
  // With no domain of ours, any domain that has taken the id protects its volumes like every other.
  await sweepEverywhere(site, guest ? have : { ...have, phase: "remnant" }, uid, keep);
  if (!guest) return;
  if (kept.length === 0) return guest.forget();

  const { name } = guest;
  const { mark } = guest.domain;
  await renameDomain(guest, `drover-kept-${uid}`);
  const disks = kept.map((disk) => ({
    ...mark?.disks.find((it) => it.name === disk.name),
    name: disk.name,
    keep: true,
  }));
  const retained = mark && { ...mark, disks, pending: undefined };
  await guest.write(retained, { unfinished: undefined, alias: { name, domain: guest.ref.name } });
}

/** Forgets one copy of a domain, and touches no volume. */
export async function discard(site: Site, copy: LibvirtFound): Promise<void> {
  const domain = await readDomain(site.on(copy.host), copy.id);
  if (!domain) return;
  assertOwned(copy, domain);
  if (copy.state === "stopped" && isActive(domain)) throw changedMeanwhile(copy.name, copy.host, "has been started");
  await new Guest(site, domain).forget();
}
