import type { Resource } from "../api/answers.js";
import type { Address } from "../api/client.js";
import type { Operation } from "../operation.js";
import { bootDiskOf, type Config, type Drive, splitList } from "./config.js";
import { isUnbuilt } from "./guest.js";
import { fetchGuest, withView } from "./view.js";

/** A storage as one node has it. */
export interface Storage {
  id: string;
  node: string;
  type: string;
  shared: boolean;
  content: string[];
  freeMiB: number | undefined;
}

export interface ListedTemplate extends Address {
  name: string;
  /** Its node answered. */
  reachable: boolean;
}

export interface Template extends ListedTemplate {
  /** Its description. */
  text: string;
  config: Config;
  root: Drive;
}

export const once = <T>({ context, settings }: Operation, key: string, read: () => Promise<T>): Promise<T> =>
  context.once(`proxmox/${settings.name}/${key}`, read);

function toStorage({ storage, node, plugintype, shared, content, maxdisk, disk }: Resource): Storage[] {
  if (!storage || !node) return [];
  const freeMiB = maxdisk ? Math.floor((maxdisk - (disk ?? 0)) / 2 ** 20) : undefined;
  return [{ id: storage, node, type: plugintype ?? "", shared: !!shared, content: splitList(content ?? ""), freeMiB }];
}

export const storages = (operation: Operation): Promise<Storage[]> =>
  once(operation, "storages", async () => (await operation.api.resources("storage")).flatMap(toStorage));

export const pools = (operation: Operation): Promise<string[]> =>
  once(operation, "pools", async () => (await operation.api.pools()).map(({ poolid }) => poolid));

export const snippets = (operation: Operation, { id, node }: Storage): Promise<string[]> =>
  once(operation, `snippets/${id}`, async () =>
    (await operation.api.content(node, id, { content: "snippets" })).map(({ volid }) => volid),
  );

/** Asks each node, because the cluster's listing shows a new or renamed template late. */
export function fetchTemplates(operation: Operation): Promise<ListedTemplate[]> {
  return withView(operation, async (view) => {
    const lists = [...view.nodes.keys()].map(async (node) => {
      const live = await view.ask(node, () => operation.api.guestsOn(node, false));
      const guests = live ?? (await view.listing()).filter((row) => row.node === node && row.type === "qemu");
      return guests.flatMap(({ vmid, name, template }) =>
        template && vmid ? [{ node, vmid, name: name ?? "", reachable: live !== undefined }] : [],
      );
    });
    return (await Promise.all(lists)).flat().sort((a, b) => a.vmid - b.vmid);
  });
}

export const listTemplates = (operation: Operation): Promise<ListedTemplate[]> =>
  once(operation, "templates", () => fetchTemplates(operation));

/** `undefined` if it has no disk to boot from, or is only the holder of a deleted VM's kept disks. */
export function readTemplate(operation: Operation, listed: ListedTemplate): Promise<Template | undefined> {
  return once(operation, `template/${listed.vmid}/${listed.name}`, async () => {
    const guest = await fetchGuest(operation, listed);
    const root = bootDiskOf(guest.config);
    return root && !isUnbuilt(guest) ? { ...listed, text: guest.text, config: guest.config, root } : undefined;
  });
}
