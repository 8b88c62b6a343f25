import type { Problem } from "../../../base/errors.js";
import { suggest } from "../../../base/text.js";
import { formatSize } from "../../../base/units.js";
import type { Session } from "../connect/session.js";
import { CPU_MODES } from "../domain/machine.js";
import { findStored } from "../images/stored.js";
import { MIB, noPool, poolsOf } from "../storage/pools.js";
import { findImage } from "../storage/root-disk.js";
import { abilitiesOf, domainTypesOf, networkOf, noNetwork } from "./abilities.js";

/** What a host must have for a VM. What the VM has there already is left out, so an unchanged one needs nothing. */
export interface Needs {
  pools: { path: string; name: string }[];
  networks: { path: string; name: string; hasVlan: boolean; hasMtu: boolean }[];
  image?:
    | { name: string; storage: string; rootDiskMiB: number | undefined; isLinked: boolean; isDownloaded: boolean }
    | undefined;
  machine?: { name: string; cpus: number; isUefi: boolean; cpuModel: string | undefined } | undefined;
}

/** How a host meets the needs. Each problem's message reads on from the host's name. */
export interface Fit {
  problems: Problem[];
  /** Each reads on from the VM's name. */
  warnings: string[];
  imageMiB: number;
}

export const imageTooLarge = (imageMiB: number): string =>
  `the image is ${formatSize(imageMiB)} and cannot shrink, so declare at least that`;

async function checkMachine(session: Session, machine: NonNullable<Needs["machine"]>): Promise<Problem[]> {
  const [type] = await domainTypesOf(session);
  if (!type) return [{ path: "image", message: "it cannot run x86-64 guests: install QEMU" }];
  const abilities = await abilitiesOf(session, type, machine.name);
  if (!abilities)
    return [{ path: "driverOptions.libvirt.machine", message: `it has no machine type "${machine.name}"` }];
  const { cpuModel, cpus, isUefi } = machine;
  const problems: Problem[] = [];
  if (isUefi && !abilities.hasUefi)
    problems.push({ path: "firmware", message: "it has no UEFI firmware: install OVMF" });
  if (cpus > abilities.mostCpus)
    problems.push({ path: "cpus", message: `its guests can have ${abilities.mostCpus} CPUs at most` });
  const modes = [...CPU_MODES].filter(([, mode]) => abilities.cpuModes.includes(mode)).map(([name]) => name);
  const models = [...modes, ...abilities.cpuModels];
  if (cpuModel !== undefined && !models.includes(cpuModel)) {
    problems.push({ path: "cpuModel", message: `it has no CPU model "${cpuModel}" (${suggest(cpuModel, models)})` });
  }
  return problems;
}

async function checkNetwork(
  session: Session,
  { path, name, hasVlan, hasMtu }: Needs["networks"][number],
): Promise<Omit<Fit, "imageMiB">> {
  const network = await networkOf(session, name);
  if (!network) return { problems: [{ path: `${path}.network`, message: noNetwork(name) }], warnings: [] };
  const fit: Omit<Fit, "imageMiB"> = { problems: [], warnings: [] };
  if (hasVlan && network.vlans === "none") {
    const message = `its libvirt cannot tag on "${name}": use an Open vSwitch network, a bridge on the VLAN, or a bridge with libvirt 11`;
    fit.problems.push({ path: `${path}.vlan`, message });
  } else if (hasVlan && network.vlans === "filtering") {
    fit.warnings.push(
      `is on its VLAN only if the bridge of "${name}" has vlan_filtering on. Otherwise it lands on the untagged LAN.`,
    );
  }
  if (network.type !== "direct") return fit;
  if (hasMtu)
    fit.problems.push({
      path: `${path}.mtu`,
      message: `"${name}" is no bridge, and macvtap takes the MTU of its link`,
    });
  fit.warnings.push(
    `is attached by macvtap, since "${name}" is no Linux bridge. Its own host cannot reach it over that link.`,
  );
  return fit;
}

async function checkStorage(session: Session, { pools, image }: Needs): Promise<Omit<Fit, "warnings">> {
  const present = await poolsOf(session);
  const problems = pools
    .filter(({ name }) => !present.some((pool) => pool.name === name))
    .map(({ path, name }) => ({ path, message: noPool(name) }));
  if (!image) return { problems, imageMiB: 0 };

  const home = present.find(({ name }) => name === image.storage);
  const base = await (image.isDownloaded
    ? home && findStored(home, image.name)
    : findImage(session, image.name, image.storage));
  const imageMiB = Math.ceil((base?.bytes ?? 0) / MIB);
  if (!base && !image.isDownloaded) {
    const message = `it has no volume "${image.name}" in the pool "${image.storage}" (to upload a file, give a path that starts with / or ./)`;
    problems.push({ path: "image", message });
  } else if (image.isLinked && base && base.volume.pool.name !== image.storage) {
    problems.push({ path: "clone", message: `a linked clone needs its image in the pool "${image.storage}" too` });
  }
  if (imageMiB > (image.rootDiskMiB ?? imageMiB)) problems.push({ path: "rootDisk", message: imageTooLarge(imageMiB) });
  return { problems, imageMiB };
}

export async function checkNeeds(session: Session, needs: Needs): Promise<Fit> {
  const [{ problems, imageMiB }, links, ofMachine = []] = await Promise.all([
    checkStorage(session, needs),
    Promise.all(needs.networks.map((network) => checkNetwork(session, network))),
    needs.machine && checkMachine(session, needs.machine),
  ]);
  return {
    problems: [...problems, ...links.flatMap((link) => link.problems), ...ofMachine],
    warnings: links.flatMap((link) => link.warnings),
    imageMiB,
  };
}
