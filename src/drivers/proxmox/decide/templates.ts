import type { Problem } from "../../../base/errors.js";
import { suggest } from "../../../base/text.js";
import { formatSize } from "../../../base/units.js";
import type { DesiredVm } from "../../../model/desired.js";
import * as catalog from "../read/catalog.js";
import {
  drivesOf,
  hasCloudInitDrive,
  ipConfigKey,
  nicsOf,
  parseProperties,
  staticAddressesOf,
} from "../read/config.js";
import { rootOf } from "../read/guest.js";
import { imageTemplates, isImageTemplateName } from "../read/images.js";
import { imageSourceFor } from "./image-source.js";
import type { Inquiry } from "./resolved.js";
import { bestSource, type Source } from "./source.js";
import { OPTIONS_PATH } from "./spec.js";
import { needsRoot } from "./vm-options.js";

const WITHOUT_REASSIGNMENT = ["zfs", "iscsi", "iscsidirect"];

/** The static addresses that a clone would take over, because its spec declares no interfaces. */
export function inheritedAddresses({ config }: catalog.Template, vm: DesiredVm): string[] {
  if (vm.networks || !hasCloudInitDrive(config) || parseProperties(config.cicustom).network) return [];
  return nicsOf(config).flatMap(({ slot }) => staticAddressesOf(config[ipConfigKey(slot)]));
}

export const sharedAddressAdvice = ({ vmid }: catalog.Template, address: string, who: string): string =>
  `The template ${vmid} has the static address ${address} in its ipconfig, which ${who} would share. Declare \`networks\`, or set the template to DHCP.`;

/** What a new VM must not, or cannot, take from its template. */
function inheritanceProblems({ operation, vm, options, inventory }: Inquiry, template: catalog.Template): Problem[] {
  const addresses = inheritedAddresses(template, vm).flatMap((address) => {
    const holder = inventory.found.find(({ nics }) => nics.some(({ addresses }) => addresses.includes(address)));
    const who = holder ? `${holder.name} and this VM` : (vm.group?.size ?? 1) > 1 && "the group's members";
    return who ? [{ path: "networks", message: sharedAddressAdvice(template, address, who) }] : [];
  });
  const keys = Object.entries(operation.settings.isRoot ? {} : (options.config ?? {})).flatMap(([key, given]) => {
    const value = String(typeof given === "boolean" ? Number(given) : given);
    const message = value !== template.config[key] && needsRoot(key, value);
    return message ? [{ path: `${OPTIONS_PATH}.config.${key}`, message }] : [];
  });
  return [...addresses, ...keys];
}

/** The names to suggest, which leave out the holders of kept disks. */
async function choicesOf({ operation }: Inquiry, all: readonly catalog.ListedTemplate[]): Promise<string[]> {
  const usable = all.map(async (each) =>
    !each.reachable || (await catalog.readTemplate(operation, each)) ? [each.name] : [],
  );
  return [...new Set((await Promise.all(usable)).flat())].filter((name) => !isImageTemplateName(name));
}

/** The templates that `image` names: the one with that VMID, or those of that name, at most one on each node. */
async function findTemplates(inquiry: Inquiry): Promise<catalog.Template[]> {
  const { operation, problems } = inquiry;
  const { image, imageSource } = inquiry.vm;
  const refuse = (message: string): [] => {
    problems.push({ path: "image", message });
    return [];
  };
  if (image === undefined) return refuse("This is required. Give the name or VMID of a template.");
  const all = await catalog.listTemplates(operation);
  if (imageSource) return (await imageTemplates(operation, all)).filter(({ checksum }) => checksum === image);
  const byId = all.filter(({ vmid }) => String(vmid) === image);
  const listed = byId.length > 0 ? byId : all.filter(({ name }) => name === image);
  if (listed.length === 0) {
    return refuse(`No template "${image}" is visible. ${suggest(image, await choicesOf(inquiry, all))}`);
  }
  const reachable = listed.filter((template) => template.reachable);
  const templates = (await Promise.all(reachable.map((each) => catalog.readTemplate(operation, each)))).filter(
    (each) => !!each,
  );
  if (templates.length === 0 && reachable.length === listed.length)
    return refuse(`The template "${image}" has no disk to boot from.`);
  if (new Set(templates.map(({ node }) => node)).size < templates.length) {
    return refuse(
      `Several templates on one node are named "${image}". Give a VMID: ${templates.map(({ vmid }) => vmid).join(", ")}.`,
    );
  }
  return templates;
}

function templateProblems(inquiry: Inquiry, template: catalog.Template): Problem[] {
  const { vm, guest } = inquiry;
  const { root, config, vmid } = template;
  const problems: Problem[] = [];
  if (vm.rootDiskMiB !== undefined && vm.rootDiskMiB < root.sizeMiB) {
    problems.push({
      path: "rootDisk",
      message: `A disk cannot shrink. The template's is "${formatSize(root.sizeMiB)}".`,
    });
  }
  const disks = drivesOf(config).filter(({ kind }) => kind === "disk");
  const clash = vm.disks?.findIndex(({ name }) => disks.some(({ serial }) => serial === name)) ?? -1;
  if (clash >= 0) {
    problems.push({
      path: `disks[${clash}].name`,
      message: `A disk of the template ${vmid} has this as its serial number. Pick another name.`,
    });
  }
  if (!guest) return [...problems, ...inheritanceProblems(inquiry, template)];
  if (disks.length > 1) {
    problems.push({
      path: "image",
      message: `The template ${vmid} has several disks, and a new image replaces only the root disk. Delete the VM first.`,
    });
  }
  if (vm.firmware === undefined && (config.bios === "ovmf") !== (guest.config.bios === "ovmf")) {
    problems.push({
      path: "firmware",
      message: `${vm.imageSource ? "The image" : `The template ${vmid}`} boots with other firmware than this VM. Declare which to use.`,
    });
  }
  return problems;
}

export async function findSources(inquiry: Inquiry): Promise<Record<string, Source>> {
  const { vm, guest, nodes, storages, problems, excluded } = inquiry;
  const templates = await findTemplates(inquiry);
  const wish = { storage: vm.storage ?? ((guest && rootOf(guest)?.storage) || undefined), clone: vm.clone };
  const sources: Record<string, Source> = {};
  for (const node of nodes) {
    const source = vm.imageSource
      ? imageSourceFor(vm.imageSource.checksum, templates, node, wish, storages)
      : bestSource(templates, node, wish, storages);
    if (typeof source === "string") excluded[node] ??= source;
    else sources[node] = source;
  }
  const used = new Set([...templates, ...Object.values(sources).map(({ template }) => template)]);
  const faults = [...used].flatMap((template) => templateProblems(inquiry, template));
  problems.push(...new Map(faults.map((fault) => [fault.path, fault])).values());
  const target = guest && (sources[guest.node]?.storage ?? sources[guest.node]?.template.root.storage);
  if (storages.some(({ id, type }) => id === target && WITHOUT_REASSIGNMENT.includes(type))) {
    const message = `The storage "${target}" cannot hand a disk from one VM to another, which a new root disk needs. Give another \`storage\`.`;
    problems.push({ path: "image", message });
  }
  const hasNoWay = guest
    ? !sources[guest.node]
    : (templates.length > 0 || vm.imageSource) && Object.keys(sources).length === 0;
  if (hasNoWay && problems.length === 0) {
    const node = guest?.node ?? templates[0]?.node ?? nodes[0] ?? "";
    const path = vm.clone === "linked" ? "clone" : "image";
    problems.push({
      path,
      message: `The image cannot be cloned for ${node}: ${excluded[node] ?? "it does not answer"}.`,
    });
  }
  return sources;
}
