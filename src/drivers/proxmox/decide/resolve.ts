import { check } from "../../../base/schema.js";
import { suggest } from "../../../base/text.js";
import type { Refusal, Resolution, ResolveRequest } from "../../driver.js";
import type { Operation } from "../operation.js";
import * as catalog from "../read/catalog.js";
import { cpusOf, memoryMiBOf, storageOf } from "../read/config.js";
import { type Guest, isUnbuilt, lacksRoot, rootOf } from "../read/guest.js";
import { notesOf } from "../read/notes.js";
import { holdersOf } from "../read/snapshots.js";
import { checkFailover } from "./failover.js";
import { checkFit } from "./fit.js";
import { checkLost } from "./lost.js";
import type { Inquiry, Resolved } from "./resolved.js";
import { OPTIONS_PATH, specProblems } from "./spec.js";
import { findSources } from "./templates.js";
import { vmOptionsSchema } from "./vm-options.js";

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

async function checkOptions({
  operation,
  options,
  guest,
  nodes,
  storages,
  problems,
  excluded,
}: Inquiry): Promise<void> {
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

function rootWarnings(guest: Guest | undefined): string[] {
  const { root } = notesOf(guest?.mark);
  if (!guest || root === undefined || isUnbuilt(guest) || rootOf(guest)) return [];
  return [
    `${guest.config.name} has no root disk in ${root}, so it may not boot. Attach that disk again, or delete the VM and apply.`,
  ];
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
  const warnings = rootWarnings(guest);
  let sources: Resolved["sources"] = {};
  let holders: Resolved["holders"] = {};
  // While nothing answers, only the spec itself can be judged.
  if (nodes.length > 0) {
    const inquiry = {
      operation,
      vm,
      options,
      guest,
      inventory,
      nodes,
      problems,
      warnings,
      excluded,
      storages: await catalog.storages(operation),
    };
    checkStorages(inquiry);
    await checkOptions(inquiry);
    const hasNewImage = vm.image !== undefined && (have?.mark?.image ?? vm.image) !== vm.image;
    if (!have || (guest && (hasNewImage || lacksRoot(guest)))) sources = await findSources(inquiry);
    if (problems.length === 0) await checkFit(inquiry, sources);
    if (vm.failover) checkFailover(inquiry, sources);
    if (request.lost) await checkLost(inquiry, request.lost);
    const dropsDisk = have?.disks.some(({ name }) => vm.disks?.every((disk) => disk.name !== name));
    if (guest && (hasNewImage || dropsDisk)) holders = await holdersOf(operation, guest);
  }
  if (problems.length > 0) return { refused: problems };

  if (guest && lacksRoot(guest)) {
    for (const node of nodes) if (node !== guest.node) excluded[node] = `its kept disks are on ${guest.node}`;
  }
  const config = guest?.config ?? Object.values(sources)[0]?.template.config ?? {};
  const [cpus, memoryMiB] = [vm.cpus ?? cpusOf(config), vm.memoryMiB ?? memoryMiBOf(config)];
  return {
    cpus,
    memoryMiB,
    hostDiskMiB: 0,
    excluded,
    warnings: [...new Set(warnings)],
    resolved: { options, sources, holders, isRoot: operation.settings.isRoot },
  };
}
