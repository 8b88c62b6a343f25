import { plural, printable, suggest } from "../../../base/text.js";
import { formatSize } from "../../../base/units.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Flavor, Image, Server } from "../api/wire.js";
import { tpmOf } from "../read/tpm.js";
import type { ChosenFlavor, Refuse } from "./resolved.js";

export interface FlavorQuestion {
  vm: Pick<DesiredVm, "flavor" | "cpus" | "memoryMiB" | "rootDiskMiB">;
  flavors: readonly Flavor[];
  /** The server's flavor and the note on how it was chosen, if it exists. */
  current?: ChosenFlavor | undefined;
  note?: string | undefined;
  image?: Image | undefined;
  /** Whether the flavor provides the root disk. */
  hasLocalRoot: boolean;
}

type Size = Pick<ChosenFlavor, "vcpus" | "ram" | "disk">;

/** A listing gives a server's flavor without its id. */
export function flavorOf({ flavor }: Server): ChosenFlavor {
  return {
    name: flavor?.original_name ?? "",
    vcpus: flavor?.vcpus ?? 0,
    ram: flavor?.ram ?? 0,
    disk: flavor?.disk ?? 0,
    "OS-FLV-EXT-DATA:ephemeral": flavor?.ephemeral,
    extra_specs: flavor?.extra_specs,
  };
}

/** The GiB of the second local disk. */
export const ephemeralOf = (flavor: ChosenFlavor | undefined): number => flavor?.["OS-FLV-EXT-DATA:ephemeral"] ?? 0;

export const isSameFlavor = (a: ChosenFlavor, b: ChosenFlavor): boolean =>
  a.name === b.name && a.vcpus === b.vcpus && a.ram === b.ram && a.disk === b.disk;

/** The GiB that a root disk needs for this image. */
export const roomFor = (image: Image | undefined): number =>
  image ? Math.max(image.min_disk, Math.ceil((image.virtual_size ?? image.size ?? 0) / 2 ** 30)) : 0;

const describe = ({ vcpus, ram, disk }: Size): string =>
  `${plural(vcpus, "CPU")}, ${formatSize(ram)} of memory${disk > 0 ? ` and ${disk}GiB of disk` : ""}`;

const covers = (flavor: Size, least: Size): boolean =>
  flavor.vcpus >= least.vcpus && flavor.ram >= least.ram && flavor.disk >= least.disk;

// A GPU or a whole machine is never what someone meant by a number of CPUs.
const isOrdinary = (flavor: Flavor): boolean =>
  !flavor["OS-FLV-DISABLED:disabled"] &&
  !Object.keys(flavor.extra_specs).some((key) => /^(pci_passthrough:|accel:|resources\w*:(CUSTOM_|[VP]GPU))/.test(key));

function leastSize({ vm, current, image, hasLocalRoot }: FlavorQuestion): Size {
  const disk = Math.max(Math.ceil((vm.rootDiskMiB ?? 0) / 1024), roomFor(image), current?.disk ?? 0);
  return { vcpus: vm.cpus ?? 0, ram: Math.max(vm.memoryMiB ?? 0, image?.min_ram ?? 0), disk: hasLocalRoot ? disk : 0 };
}

function byName(question: FlavorQuestion, named: string, refuse: Refuse): ChosenFlavor | undefined {
  const { flavors, current, note, hasLocalRoot } = question;
  const isRetired = current && (current.name === named || note === `${named}=${current.name}`);
  const listed = flavors.find(({ id }) => id === named) ?? flavors.find(({ name }) => name === named);
  const flavor = listed ?? (isRetired ? current : undefined);
  const names = flavors.map(({ name }) => name);
  if (!flavor) return refuse("flavor", printable(`There is no flavor "${named}". ${suggest(named, names)}`));
  if (listed?.["OS-FLV-DISABLED:disabled"] && !(current && isSameFlavor(current, listed))) {
    return refuse("flavor", "This flavor is disabled. Choose another.");
  }
  if (hasLocalRoot && current && flavor.disk < current.disk) {
    return refuse("flavor", `A root disk cannot shrink. Choose a flavor with at least ${current.disk}GiB of disk.`);
  }
  if (current && !isSameFlavor(current, flavor) && ephemeralOf(flavor) < ephemeralOf(current)) {
    const advice = `Choose a flavor with at least ${ephemeralOf(current)}GiB of ephemeral disk.`;
    return refuse("flavor", `An ephemeral disk cannot shrink. ${advice}`);
  }
  // A flavor without a disk makes one of the image's size.
  const least = { ...leastSize(question), ...(flavor.disk === 0 && !question.vm.rootDiskMiB && { disk: 0 }) };
  if (covers(flavor, least)) return flavor;
  const needed = describe({ ...least, vcpus: least.vcpus || flavor.vcpus, ram: least.ram || flavor.ram });
  return refuse("flavor", `It has ${describe(flavor)}, but the spec and the image need ${needed}.`);
}

function bySize(question: FlavorQuestion, asked: string, refuse: Refuse): ChosenFlavor | undefined {
  const { vm, flavors, current, note, hasLocalRoot } = question;
  const declared = leastSize(question);
  // A choice stands until the spec changes, or a new flavor in the cloud would restart the whole fleet.
  const isUndeclared = vm.cpus === undefined && vm.memoryMiB === undefined;
  const keeps = isUndeclared || note === undefined || note === `${asked}=${current?.name}`;
  if (current && keeps && covers(current, declared)) return current;
  const earlier = flavors.find((flavor) => note === `${asked}=${flavor.name}` && covers(flavor, declared));
  if (earlier) return earlier;

  const least = {
    vcpus: vm.cpus ?? current?.vcpus ?? 1,
    ram: Math.max(declared.ram, vm.memoryMiB ?? current?.ram ?? 1024),
    disk: hasLocalRoot ? Math.max(declared.disk, 1) : 0,
  };
  const isCurrent = (flavor: Flavor): number => Number(flavor.name === current?.name);
  const tpm = tpmOf(current?.extra_specs);
  const carriesAll = (flavor: Flavor): boolean =>
    ephemeralOf(flavor) >= ephemeralOf(current) && (tpm === undefined || tpm === tpmOf(flavor.extra_specs));
  const [smallest] = flavors
    .filter((flavor) => isOrdinary(flavor) && covers(flavor, least) && carriesAll(flavor))
    .sort(
      (a, b) =>
        a.vcpus - b.vcpus ||
        a.ram - b.ram ||
        a.disk - b.disk ||
        isCurrent(b) - isCurrent(a) ||
        a.name.localeCompare(b.name),
    );
  const path = flavors.some(({ vcpus }) => vcpus >= least.vcpus) ? (vm.memoryMiB ? "memory" : "flavor") : "cpus";
  const held = [ephemeralOf(current) > 0 && "ephemeral disk", tpm && "TPM"].filter(Boolean).join(" and ");
  const needed = describe(least) + (held && `, with the server's ${held}`);
  return smallest ?? refuse(path, `No flavor has ${needed}. Ask for less, or name a flavor.`);
}

/** The flavor that is named, or else the smallest that fits, with the note that makes the choice last. */
export function chooseFlavor(question: FlavorQuestion, refuse: Refuse) {
  const { flavor: named, cpus, memoryMiB, rootDiskMiB } = question.vm;
  const asked = named ?? [cpus, memoryMiB, question.hasLocalRoot ? rootDiskMiB : undefined].join();
  const flavor = named === undefined ? bySize(question, asked, refuse) : byName(question, named, refuse);
  return flavor && { flavor, sizeNote: `${asked}=${flavor.name}` };
}
