import type { Problem } from "../../../base/errors.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Inventory } from "../../observed.js";
import { groupById } from "../observe/copies.js";
import type { Detail, LibvirtFound } from "../observe/found.js";
import { readName } from "../storage/names.js";

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
// The name becomes part of file names on the host, which end at 255 bytes.
const LONGEST_NAME_BYTES = 200;
const NOT_IN_XML = /[^\t\n\P{Cc}]|[\p{Cs}\ufffe\uffff]/u;

/** What libvirt cannot do on any host. */
export function checkSpec(vm: DesiredVm, have: LibvirtFound | undefined): Problem[] {
  const problems: Problem[] = [];
  const refuse = (isWrong: unknown, path: string, message: string): void => {
    if (isWrong) problems.push({ path, message });
  };
  const isNew = !have || have.detail.isShell;
  refuse(
    /[/\t\n]/.test(vm.name) || NOT_IN_XML.test(vm.name),
    "name",
    'A domain\'s name cannot hold "/" or control characters.',
  );
  refuse(Buffer.byteLength(vm.name) > LONGEST_NAME_BYTES, "name", `The limit is ${LONGEST_NAME_BYTES} bytes.`);
  refuse(
    NOT_IN_XML.test(vm.description ?? ""),
    "description",
    "XML holds no control characters but tabs and newlines.",
  );
  refuse(
    vm.id !== undefined && !UUID.test(vm.id),
    "id",
    "A domain's id is a UUID in lower case. Leave it out to have one made.",
  );
  refuse(vm.flavor !== undefined, "flavor", "libvirt has no flavors. Declare cpus and memory.");
  refuse(
    vm.placement.zone !== undefined,
    "placement.zone",
    "libvirt has no zones. Label the hosts and use placement.labels.",
  );
  refuse(isNew && vm.image === undefined, "image", "A new VM needs an image: a volume's name, or the path of a file.");
  refuse(readName(vm.image), "image", "This is a disk of another VM. Copy it to a volume of its own first.");
  for (const field of ["dns", "searchDomains"] as const) {
    const message = "It is set with the interfaces, so declare networks too.";
    refuse(vm.cloudInit?.[field]?.length && !vm.networks?.length, `cloudInit.${field}`, message);
  }
  for (const [index, { name, sizeMiB }] of (vm.disks ?? []).entries()) {
    const isTaken = !isNew && have.detail.otherDisks.includes(name) && !have.disks.some((disk) => disk.name === name);
    refuse(
      isTaken,
      `disks[${index}].name`,
      "The VM has another disk of this name, which Drover leaves alone. Choose another.",
    );
    const keptMiB = isNew ? (have?.disks.find((disk) => disk.name === name)?.sizeMiB ?? 0) : 0;
    refuse(
      sizeMiB < keptMiB,
      `disks[${index}].size`,
      `The disk exists and cannot shrink. Declare at least "${keptMiB}MiB".`,
    );
  }
  return problems;
}

const namesOf = new WeakMap<Inventory<Detail>["found"], Map<string, LibvirtFound[]>>();

/** A name must be free on every host, or the VM could not move. One of the same fleet is on its way out. */
export function checkName(vm: DesiredVm, have: LibvirtFound | undefined, inventory: Inventory<Detail>): Problem[] {
  if (have?.name === vm.name && have.phase !== "retained") return [];
  const names = namesOf.get(inventory.found) ?? groupById(inventory.found, ({ name }) => name);
  namesOf.set(inventory.found, names);
  const isStranger = ({ id, mark, phase }: LibvirtFound): boolean =>
    id !== have?.id && phase !== "retained" && (mark?.fleet !== vm.fleet || (mark.id ?? id) !== id);
  const stranger = names.get(vm.name)?.find(isStranger);
  if (!stranger) return [];
  const remedy = stranger.mark ? "Choose another name." : "Choose another name, or take it over with adopt: true.";
  const whose = stranger.mark ? `belongs to the fleet ${stranger.mark.fleet}` : "is not Drover's";
  return [
    { path: "name", message: `A domain of this name already exists on ${stranger.host} and ${whose}. ${remedy}` },
  ];
}
