import { DroverError } from "../../../base/errors.js";
import { isDearer } from "../../cost.js";
import type { Site } from "../connect/site.js";
import { readDomain } from "../domain/domain.js";
import { assertShared, poolsUnder } from "../failover/eligibility.js";
import { findCopies } from "../observe/copies.js";
import type { LibvirtFound } from "../observe/found.js";
import { report } from "../observe/observe.js";
import { diff, differencesOf, needsRestart } from "../plan/diff.js";
import type { Want } from "../plan/resolve.js";
import { FAULT, isFault } from "../rpc/errors.js";
import { build } from "./build.js";
import { attachMissingDisks, growDisks } from "./disks.js";
import { changedMeanwhile, claimGuest, type Guest } from "./guest.js";
import { setName } from "./naming.js";
import { start, stop } from "./power.js";
import { redefine } from "./redefine.js";
import { rollBack } from "./settle.js";
import { tidy } from "./tidy.js";

/** Builds a VM that has no domain, unless an attempt whose reply was lost has made one after all. */
async function create(site: Site, remnant: LibvirtFound | undefined, want: Want): Promise<Guest> {
  const session = site.on(remnant?.host ?? want.host);
  const id = want.id ?? want.mark.uid;
  const [here, { answers }] = await Promise.all([readDomain(session, id), findCopies(site, id)]);
  const holder = here ?? answers[0];
  if (!holder) return build(site, session, want, undefined, remnant !== undefined);
  if (holder.mark?.uid === want.mark.uid) return update(site, await report(holder), want);
  const message = `The uuid ${id} belongs to the domain ${holder.ref.name} on ${holder.session.name}. Declare another id, or adopt it.`;
  throw new DroverError("id-taken", message, { host: holder.session.name });
}

async function update(site: Site, have: LibvirtFound, want: Want): Promise<Guest> {
  const guest = await claimGuest(site, have);
  await guest.persist();
  const current = await report(guest.domain);
  if (current.phase === "busy") throw changedMeanwhile(have.name, have.host, `is busy: ${current.reason}`);
  if (current.detail.isShell) return build(site, guest.session, want, guest);

  const verdict = diff(current, want);
  if ("refused" in verdict) {
    const reasons = verdict.refused.map(({ path, message }) => `${path}: ${message}`).join(" ");
    throw new DroverError("unsupported", `${have.name} cannot be changed. ${reasons}`, { host: guest.session.name });
  }
  const differences = differencesOf(current, want);
  const restarts = needsRestart(current, want, differences);
  const agreed = diff(have, want);
  if (isDearer(verdict, "refused" in agreed ? undefined : agreed)) {
    const message = `${have.name} has changed since it was read, and would now be restarted or lose data. Plan again.`;
    throw new DroverError("plan-changed", message, { host: guest.session.name });
  }

  if (want.vm.failover && !current.mark?.rules.failover)
    await assertShared(site, await poolsUnder(guest.domain), want.mark.uid);
  await growDisks(guest, want, !verdict.replaces);
  await (restarts ? redefine(guest, want, differences) : attachMissingDisks(guest, want));
  return guest;
}

export async function converge(site: Site, have: LibvirtFound | undefined, want: Want): Promise<LibvirtFound> {
  const { vm } = want;
  const guest = await (!have || have.phase === "remnant" ? create(site, have, want) : update(site, have, want));
  if (vm.state === "stopped") await stop(guest);
  await setName(guest, vm.name);
  if (vm.description !== undefined) await guest.setText("description", vm.description);
  await guest.setAutostart(vm.autostart);
  const { notes } = guest.domain;
  await guest.write(want.mark, { tags: vm.tags ?? notes.tags, ...(vm.state === "stopped" && { previous: undefined }) });
  try {
    if (vm.state === "running") await start(guest);
  } catch (error) {
    if (isFault(error) && !isFault(error, FAULT.timeout, FAULT.noDomain)) await rollBack(guest);
    throw error;
  }
  await tidy(guest);
  return report(guest.domain);
}
