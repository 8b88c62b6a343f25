import { DroverError } from "../../../base/errors.js";
import { formatSize } from "../../../base/units.js";
import type { NetworkSpec, VmTemplate } from "../../../model/fleet.js";
import type { Description } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import type { Site } from "../connect/site.js";
import { type Domain, readDefinition, readDomain } from "../domain/domain.js";
import { type Layout, readLayout } from "../domain/layout.js";
import { readSnapshots } from "../domain/snapshots.js";
import { describeDomain, type LibvirtFound } from "../observe/found.js";
import { type EarlierSeed, readEarlierSeed } from "../seed/earlier.js";
import { chainOf } from "../storage/chain.js";
import { poolsOf } from "../storage/pools.js";
import { addressingIn } from "./seed-addresses.js";
import { unsaidOf } from "./unsaid.js";

const DISK_NAME = /^[\w-]{1,20}$/;
const NAMED_LINKS = ["network", "bridge", "direct"];

function obstacleTo({ state, migratedAway }: LibvirtFound, { isSaved }: Domain): string | undefined {
  if (migratedAway) return "It is what a migration left behind. Undefine it, or add the host that it moved to.";
  if (isSaved) return "Its memory is saved on its host. Start it first.";
  return state === "running" || state === "stopped" ? undefined : `Its state is "${state}". Start or stop it first.`;
}

function networksOf({ nics }: Domain, seen: LibvirtFound, { files }: EarlierSeed): NetworkSpec[] | undefined {
  if (nics.length === 0 || !nics.every(({ type }) => NAMED_LINKS.includes(type))) return undefined;
  return nics.map(({ network, mac, vlan, mtu }) => {
    const addressing = addressingIn(files, mac, nics.length === 1);
    // The guest may have been given another address since its seed was written.
    const reported = seen.nics.find((nic) => nic.mac === mac)?.addresses ?? [];
    const isCurrent = reported.length === 0 || reported.includes(addressing.address?.split("/")[0] ?? "");
    return { network, ...(isCurrent && addressing), ...(vlan && { vlan }), ...(mtu && { mtu }) };
  });
}

/** The data disks that a spec can name, and that are this guest's alone. Each is kept, as Drover did not make it. */
function disksOf({ disks }: Domain, found: LibvirtFound, { targets }: EarlierSeed): NonNullable<VmTemplate["disks"]> {
  return found.disks.flatMap(({ name, sizeMiB }) => {
    const [disk, namesake] = disks.filter((it) => it.name === name);
    const isOwn = disk && !namesake && !disk.isShareable && !targets.includes(disk.target);
    return isOwn && sizeMiB > 0 && DISK_NAME.test(name) ? [{ name, size: formatSize(sizeMiB), keep: true }] : [];
  });
}

/** The fields that an edit changes at the guest's next start. Declaring today's value would call that edit off. */
function pendingFields(live: Layout, saved: Layout): (keyof VmTemplate)[] {
  const readers = {
    cpus: ({ cpus }: Layout) => cpus,
    memory: ({ memoryMiB }: Layout) => memoryMiB,
    disks: ({ disks }: Layout) => disks.flatMap(({ role, name }) => (role === "data" ? [name] : [])).sort(),
    networks: ({ nics }: Layout) => nics.map(({ mac, network }) => `${mac} ${network}`).sort(),
  };
  return (["cpus", "memory", "disks", "networks"] as const).filter(
    (field) => `${readers[field](live)}` !== `${readers[field](saved)}`,
  );
}

export async function describeGuest(site: Site, have: LibvirtFound): Promise<Description | Refusal> {
  const session = site.on(have.host);
  const [domain, pools] = await Promise.all([readDomain(session, have.id), poolsOf(session)]);
  if (!domain) throw new DroverError("not-found", `${have.name} is no longer on ${have.host}.`);
  const found = await describeDomain(domain, pools);
  const obstacle = obstacleTo(found, domain);
  if (obstacle) return { refused: [{ path: "", message: obstacle }] };

  const [definition, seed, snapshots, chains] = await Promise.all([
    readDefinition(domain),
    readEarlierSeed(domain),
    readSnapshots(domain),
    Promise.all(domain.disks.map(async (disk) => ({ ...disk, backing: (await chainOf(disk, pools)).slice(1) }))),
  ]);
  const [disks, networks] = [disksOf(domain, found, seed), networksOf(domain, have, seed)];
  const spec: VmTemplate = {
    cpus: found.cpus,
    memory: formatSize(found.memoryMiB),
    ...(found.rootDiskMiB && { rootDisk: formatSize(found.rootDiskMiB) }),
    ...(domain.firmware === "uefi" && { firmware: "uefi" }),
    ...(found.state === "stopped" && { state: "stopped" }),
    ...(found.autostart && { autostart: true }),
    ...(found.tags.length > 0 && { tags: found.tags }),
    ...(disks.length > 0 && { disks }),
    ...(networks && { networks }),
  };
  const pending = pendingFields(domain, readLayout(definition));
  for (const field of pending) delete spec[field];
  const others = { seeds: seed.targets, snapshots: snapshots.map(({ ref }) => ref.name).sort() };
  const unsaid = unsaidOf({ ...domain, disks: chains }, definition, spec, others);
  if (pending.length > 0) unsaid.push(`changes that await a restart: ${pending.join(", ")}`);
  return { spec, unsaid };
}
