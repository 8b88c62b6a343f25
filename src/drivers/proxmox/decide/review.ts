import { formatSize } from "../../../base/units.js";
import type { Intent, Review } from "../../driver.js";
import type { Operation } from "../operation.js";
import { storages } from "../read/catalog.js";
import { type Guest, lacksRoot, rootOf } from "../read/guest.js";
import { rangeIsFull, vmidRange } from "../read/ids.js";
import { notesOf } from "../read/notes.js";
import type { Resolved } from "./resolved.js";
import { inheritedAddresses, sharedAddressAdvice } from "./templates.js";
import { creationWarnings } from "./warnings.js";

type Work = readonly Intent<Guest | undefined, Resolved>[];

async function idShortage(operation: Operation, work: Work): Promise<string | undefined> {
  const creates = work.filter(({ have, want }) => !have && want.vm.id === undefined).length;
  // A new root disk comes by way of a scratch VM.
  const scratch = Number(
    work.some(({ have, want }) => have && !notesOf(have.mark).scratch && Object.keys(want.resolved.sources).length > 0),
  );
  const templates = new Set(
    work.flatMap(({ have, want }) => {
      const source = want.resolved.sources[have?.host ?? want.host ?? ""];
      return source?.staging ? [`${want.vm.image} ${source.queue}`] : [];
    }),
  );
  const needed = creates + scratch + templates.size;
  if (needed === 0) return undefined;
  const [range, rows] = await Promise.all([vmidRange(operation), operation.api.resources("vm")]);
  const used = rows.filter(({ vmid }) => vmid && vmid >= range[0] && vmid <= range[1]).length;
  const free = range[1] - range[0] + 1 - used;
  return free < needed ? rangeIsFull(range, needed, free) : undefined;
}

async function overcommitted(operation: Operation, work: Work): Promise<string[]> {
  const all = await storages(operation);
  const added = new Map<string, { freeMiB: number; mib: number }>();
  function add(node: string, id: string | undefined, mib: number): void {
    const storage = all.find((each) => each.id === id && each.node === node);
    if (storage?.freeMiB === undefined || mib <= 0) return;
    const key = storage.shared ? `"${id}"` : `"${id}" on ${node}`;
    added.set(key, { freeMiB: storage.freeMiB, mib: (added.get(key)?.mib ?? 0) + mib });
  }
  for (const { have, want } of work) {
    const { vm } = want;
    const node = have?.host ?? want.host ?? "";
    const source = want.resolved.sources[node];
    const root = source?.template.root ?? (have?.detail && rootOf(have.detail));
    const home = vm.storage ?? source?.storage ?? root?.storage;
    add(node, home, (vm.rootDiskMiB ?? root?.sizeMiB ?? 0) - (source ? 0 : (root?.sizeMiB ?? 0)));
    for (const { name, sizeMiB, storage = home } of vm.disks ?? []) {
      add(node, storage, sizeMiB - (have?.disks.find((disk) => disk.name === name)?.sizeMiB ?? 0));
    }
  }
  return [...added]
    .filter(([, { mib, freeMiB }]) => mib > freeMiB)
    .map(
      ([key, { mib, freeMiB }]) =>
        `The plan adds ${formatSize(mib)} of disks to the storage ${key}, which has ${formatSize(Math.max(0, freeMiB))} free. That works only if it is thin.`,
    );
}

function reviewCreations(work: Work): Review {
  const review: Review = { refused: [], warnings: [] };
  const heirs = new Map<string, string>();
  for (const { have, want } of work) {
    const template = want.resolved.sources[have?.host ?? want.host ?? ""]?.template;
    if (!template || (have?.detail && !lacksRoot(have.detail))) continue;
    review.warnings.push(...creationWarnings(template.config, want));
    for (const address of have ? [] : inheritedAddresses(template, want.vm)) {
      const other = heirs.get(address);
      if (other)
        review.refused.push({
          path: "",
          message: sharedAddressAdvice(template, address, `${other} and ${want.vm.name}`),
        });
      else
        review.warnings.push(
          `${want.vm.name} takes the static address ${address} from its template's ipconfig. Declare \`networks\` to give it one of its own.`,
        );
      heirs.set(address, want.vm.name);
    }
  }
  return review;
}

/** Refuses a plan that the VMID range cannot hold or that doubles an address, and warns of what new VMs inherit. */
export async function review(operation: Operation, work: Work): Promise<Review> {
  const [shortage, lackOfRoom] = await Promise.all([idShortage(operation, work), overcommitted(operation, work)]);
  const { refused, warnings } = reviewCreations(work);
  return {
    refused: [...(shortage ? [{ path: "", message: shortage }] : []), ...refused],
    warnings: [...lackOfRoom, ...warnings],
  };
}
