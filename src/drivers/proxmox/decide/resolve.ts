import type { Problem } from "../../../base/errors.js";
import { check } from "../../../base/schema.js";
import { suggest } from "../../../base/text.js";
import { formatSize } from "../../../base/units.js";
import type { DesiredVm } from "../../../model/desired.js";
import type { Refusal, Resolution, ResolveRequest } from "../../driver.js";
import type { Operation } from "../operation.js";
import * as catalog from "../read/catalog.js";
import { cpusOf, drivesOf, memoryMiBOf, storageOf } from "../read/config.js";
import { type Guest, lacksRoot, rootOf } from "../read/guest.js";
import { bestSource, type Source } from "./source.js";
import { OPTIONS_PATH, specProblems } from "./spec.js";
import { type ProxmoxVmOptions, vmOptionsSchema } from "./vm-options.js";

export interface Resolved {
  options: ProxmoxVmOptions;
  /** By node. Empty for a VM that keeps its root disk. */
  sources: Record<string, Source>;
}

/** Collects what is wrong with one spec. */
interface Inquiry {
  operation: Operation;
  vm: DesiredVm;
  guest: Guest | undefined;
  nodes: string[];
  storages: catalog.Storage[];
  problems: Problem[];
  excluded: Record<string, string>;
}

function checkStorages({ vm, nodes, storages, problems, excluded }: Inquiry): void {
  const named = [
    ["storage", vm.storage],
    ...(vm.disks ?? []).map(({ storage }, index) => [`disks[${index}].storage`, storage]),
  ];
  for (const [path = "", id] of named) {
    if (id === undefined) continue;
    const usable = storages.filter(({ content }) => content.includes("images"));
    const places = usable.filter((storage) => storage.id === id).map(({ node }) => node);
    if (places.length === 0) {
      const choices = suggest(id, [...new Set(usable.map((storage) => storage.id))]);
      problems.push({
        path,
        message: `No storage "${id}" for disk images is visible (it needs Datastore.Audit). ${choices}`,
      });
    }
    for (const node of nodes) if (!places.includes(node)) excluded[node] = `it has no storage "${id}"`;
  }
}

async function checkOptions(
  { operation, guest, nodes, storages, problems, excluded }: Inquiry,
  options: ProxmoxVmOptions,
): Promise<void> {
  const pool = options.pool ?? (guest ? undefined : operation.settings.pool);
  const pools = pool === undefined ? [] : await catalog.pools(operation);
  if (pool !== undefined && !pools.includes(pool)) {
    const message = `No resource pool "${pool}" is visible (it needs Pool.Audit). ${suggest(pool, pools)}`;
    problems.push({ path: `${OPTIONS_PATH}.pool`, message });
  }
  for (const [kind, volid] of Object.entries(options.snippets ?? {})) {
    if (volid === undefined) continue;
    const path = `${OPTIONS_PATH}.snippets.${kind}`;
    const places = storages.filter(({ id, node }) => id === storageOf(volid) && nodes.includes(node));
    const [storage] = places;
    if (!storage?.content.includes("snippets")) {
      problems.push({ path, message: `No storage "${storageOf(volid)}" that holds snippets is visible.` });
    } else if (!storage.shared && new Set(storages.map(({ node }) => node)).size > 1) {
      problems.push({
        path,
        message: `"${storage.id}" is not shared, so the VM would not start after a migration. Use a shared storage.`,
      });
    } else if (!(await catalog.snippets(operation, storage)).includes(volid)) {
      problems.push({
        path,
        message: `${volid} is not listed. Put the file there, and grant Datastore.Allocate on "${storage.id}".`,
      });
    }
    for (const node of nodes)
      if (!places.some((place) => place.node === node)) excluded[node] = `it cannot read ${volid}`;
  }
}

/** The templates that `image` names: the one with that VMID, or those of that name, at most one on each node. */
async function findTemplates({ operation, vm: { image }, problems }: Inquiry): Promise<catalog.Template[]> {
  const refuse = (message: string): [] => {
    problems.push({ path: "image", message });
    return [];
  };
  if (image === undefined) return refuse("This is required. Give the name or VMID of a template.");
  const all = await catalog.listTemplates(operation);
  const byId = all.filter(({ vmid }) => String(vmid) === image);
  const listed = byId.length > 0 ? byId : all.filter(({ name }) => name === image);
  if (listed.length === 0) {
    return refuse(`No template "${image}" is visible. ${suggest(image, [...new Set(all.map(({ name }) => name))])}`);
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

function templateProblems({ vm, guest }: Inquiry, { root, config, vmid }: catalog.Template): Problem[] {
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
  if (!guest) return problems;
  if (disks.length > 1) {
    problems.push({
      path: "image",
      message: `The template ${vmid} has several disks, and a new image replaces only the root disk. Delete the VM first.`,
    });
  }
  if (vm.firmware === undefined && (config.bios === "ovmf") !== (guest.config.bios === "ovmf")) {
    problems.push({
      path: "firmware",
      message: `The template ${vmid} boots with other firmware than this VM. Declare which to use.`,
    });
  }
  return problems;
}

async function findSources(inquiry: Inquiry): Promise<Record<string, Source>> {
  const { vm, guest, nodes, storages, problems, excluded } = inquiry;
  const templates = await findTemplates(inquiry);
  const faults = templates.flatMap((template) => templateProblems(inquiry, template));
  problems.push(...new Map(faults.map((fault) => [fault.path, fault])).values());
  const wish = { storage: vm.storage ?? ((guest && rootOf(guest)?.storage) || undefined), clone: vm.clone };
  const sources: Record<string, Source> = {};
  for (const node of nodes) {
    const source = bestSource(templates, node, wish, storages);
    if (typeof source === "string") excluded[node] ??= source;
    else sources[node] = source;
  }
  const hasNoWay = guest ? !sources[guest.node] : templates.length > 0 && Object.keys(sources).length === 0;
  if (hasNoWay && problems.length === 0) {
    const node = guest?.node ?? templates[0]?.node ?? "";
    const path = vm.clone === "linked" ? "clone" : "image";
    problems.push({
      path,
      message: `The image cannot be cloned for ${node}: ${excluded[node] ?? "it does not answer"}.`,
    });
  }
  return sources;
}

export async function resolve(
  operation: Operation,
  request: ResolveRequest<Guest | undefined>,
): Promise<Resolution<Resolved> | Refusal> {
  const { vm, inventory } = request;
  const have = request.have?.phase === "remnant" ? undefined : request.have;
  const guest = have?.detail;
  const { value: options = {}, problems } = check(vmOptionsSchema, vm.driverOptions.proxmox ?? {}, OPTIONS_PATH);
  problems.push(...specProblems(vm, options));

  const nodes = inventory.hosts.map(({ name }) => name);
  const excluded: Record<string, string> = {};
  let sources: Record<string, Source> = {};
  // While nothing answers, only the spec itself can be judged.
  if (nodes.length > 0) {
    const inquiry = { operation, vm, guest, nodes, problems, excluded, storages: await catalog.storages(operation) };
    checkStorages(inquiry);
    await checkOptions(inquiry, options);
    const hasNewImage = vm.image !== undefined && (have?.mark?.image ?? vm.image) !== vm.image;
    if (!have || (guest && (hasNewImage || lacksRoot(guest)))) sources = await findSources(inquiry);
  }
  if (problems.length > 0) return { refused: problems };

  if (guest && lacksRoot(guest)) {
    for (const node of nodes) if (node !== guest.node) excluded[node] = `its kept disks are on ${guest.node}`;
  }
  const config = guest?.config ?? Object.values(sources)[0]?.template.config ?? {};
  const [cpus, memoryMiB] = [vm.cpus ?? cpusOf(config), vm.memoryMiB ?? memoryMiBOf(config)];
  return { cpus, memoryMiB, hostDiskMiB: 0, excluded, resolved: { options, sources } };
}
