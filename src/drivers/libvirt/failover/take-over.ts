import { DroverError } from "../../../base/errors.js";
import type { FailoverCapability, Takeover } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { LostVm } from "../../observed.js";
import { defineNew } from "../change/build.js";
import { Guest } from "../change/guest.js";
import { start } from "../change/power.js";
import type { Session } from "../connect/session.js";
import type { Site } from "../connect/site.js";
import { isActive, readDomain } from "../domain/domain.js";
import { readLayout } from "../domain/layout.js";
import { setRecord } from "../domain/record.js";
import { findCopies } from "../observe/copies.js";
import type { LibvirtFound } from "../observe/found.js";
import { report } from "../observe/observe.js";
import { type Traveller, whyNotRun } from "../plan/host-fit.js";
import { noPool, poolsOf, type Volume, volumeAt, volumeOf } from "../storage/pools.js";
import { type Freshness, findHolders, ownedVolumes } from "../storage/sweep.js";
import { findSize } from "../storage/volumes.js";
import { childOf, textOf } from "../xml.js";
import { filesOf, whyMortal } from "./eligibility.js";
import { listStandbyFiles, readStandbys, type Standby } from "./standby.js";

type Target = Parameters<FailoverCapability["takeOver"]>[1];

function travellerOf({ definition }: Standby): Traveller {
  const [name = "", uuid = ""] = ["name", "uuid"].map((field) => textOf(childOf(definition, field)));
  return { ...readLayout(definition), ref: { name, uuid, id: -1 }, definition, source: undefined };
}

export async function listPrepared(site: Site): Promise<LostVm[]> {
  const { answers } = await site.poll(listStandbyFiles);
  return (await readStandbys(answers.flat())).flatMap((standby) => {
    const { mark, notes, host } = standby;
    const { ref, cpus, memoryMiB } = travellerOf(standby);
    const name = notes.alias?.domain === ref.name ? notes.alias.name : ref.name;
    return mark ? [{ id: ref.uuid, name, host, cpus, memoryMiB, mark }] : [];
  });
}

/** Why a VM cannot start from its standby definition on any host. */
function whyNotAtAll(standby: Standby): string | undefined {
  if (standby.autostart) return "it has autostart, so its host would start a second copy when it returns";
  return whyMortal(readLayout(standby.definition));
}

/** Why a host cannot start it. It must see the standby definition too, which shows that its pool is the shared one. */
async function whyNotOn(
  site: Site,
  target: Session,
  standby: Standby,
  files: readonly Volume[],
): Promise<string | undefined> {
  const traveller = travellerOf(standby);
  const pools = await poolsOf(target);
  if (!files.some(({ pool }) => pool.session === target)) return "it does not share the VM's storage";
  const unpooled = traveller.disks.find((disk) => disk.volume && !volumeOf(disk, pools))?.volume;
  if (unpooled) return noPool(unpooled.pool);
  for (const path of await filesOf(traveller, pools)) {
    const volume = volumeAt(path, pools);
    // libvirt makes the file of UEFI variables at the first start.
    if (!volume || (path !== traveller.nvram && (await findSize(volume)) === undefined))
      return `it does not see ${path}`;
  }
  // A snapshot taken by hand since the last write has moved the guest's data into an overlay.
  const written = traveller.disks.filter(({ role, isShareable }) => role !== "media" && !isShareable);
  const volumes = written.flatMap((disk) => volumeOf(disk, pools) ?? []);
  const [held] = await findHolders(site, volumes, traveller.ref.uuid, "operation");
  if (held) return `the volume ${held[0]} must not be written to, because ${held[1]}`;
  return whyNotRun(traveller, target);
}

async function findStandby(
  site: Site,
  { mark }: LostVm,
  freshness: Freshness,
): Promise<{ standby: Standby; files: Volume[] } | string> {
  const { answers } = await site.poll((session) => ownedVolumes(session, [mark.uid], freshness));
  const files = answers.flat().filter(({ role }) => role === "standby");
  const [standby] = await readStandbys(files);
  if (!standby) return "no host that answers has its standby definition";
  return whyNotAtAll(standby) ?? { standby, files };
}

export async function assessTakeover(site: Site, lost: LostVm): Promise<Takeover | Refusal> {
  const found = await findStandby(site, lost, "operation");
  if (typeof found === "string")
    return { refused: [{ path: "failover", message: `It cannot start elsewhere: ${found}.` }] };
  const { answers } = await site.poll(async (session) => {
    // A takeover that was cut off is finished where it began.
    const isBegun =
      (await readDomain(session, lost.id))?.mark?.uid === lost.mark.uid && session.name === found.standby.host;
    return [session.name, isBegun ? undefined : await whyNotOn(site, session, found.standby, found.files)] as const;
  });
  return { excluded: Object.fromEntries(answers.flatMap(([host, reason]) => (reason ? [[host, reason]] : []))) };
}

async function defineOn(site: Site, target: Session, lost: LostVm, { mark }: Target): Promise<Guest> {
  const cannot = (reason: string): DroverError =>
    new DroverError("unsupported", `${lost.name} cannot start on ${target.name}: ${reason}.`, { host: target.name });
  const found = await findStandby(site, lost, "now");
  if (typeof found === "string") throw cannot(found);
  const obstacle = await whyNotOn(site, target, found.standby, found.files);
  if (obstacle) throw cannot(obstacle);
  const { definition, notes } = found.standby;
  setRecord(definition, { mark, notes: { ...notes, autostart: undefined } });
  return defineNew(site, target, definition, lost.id, 0);
}

export async function takeOver(site: Site, lost: LostVm, wanted: Target): Promise<LibvirtFound> {
  const target = site.on(wanted.to);
  const { answers: copies } = await findCopies(site, lost.id);
  const here = copies.find(({ session }) => session === target);
  const rival = copies.find((copy) => (copy === here ? copy.mark?.uid !== lost.mark.uid : isActive(copy)));
  if (rival) {
    const message = `${lost.name} was not started, because ${rival.session.name} has a domain with its uuid. Plan again.`;
    throw new DroverError("conflict", message, { host: rival.session.name });
  }
  const guest = here ? new Guest(site, here) : await defineOn(site, target, lost, wanted);
  // This names the new host in the standby definition, before the guest writes to a disk.
  await guest.write(wanted.mark);
  if (wanted.state === "running") await start(guest);
  return report(guest.domain);
}
