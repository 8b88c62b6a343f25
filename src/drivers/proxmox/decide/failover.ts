import { drivesOf, parseProperties } from "../read/config.js";
import { rootOf } from "../read/guest.js";
import type { Inquiry } from "./resolved.js";
import type { Source } from "./source.js";

/** Refuses `failover` for a VM that has anything which would die with its node. */
export function checkFailover(
  { vm, guest, options, inventory, storages, problems, warnings }: Inquiry,
  sources: Record<string, Source>,
): void {
  const isLocal = (storage: string): boolean => !storages.some(({ id, shared }) => id === storage && shared);
  const source = guest ? sources[guest.node] : Object.values(sources)[0];
  const raw = Object.fromEntries(Object.entries(options.config ?? {}).map(([key, value]) => [key, String(value)]));
  const config = { ...(guest?.config ?? source?.template.config), ...raw };
  const home = vm.storage ?? (guest && rootOf(guest)?.storage) ?? source?.template.root.storage;
  const drives = drivesOf(config).flatMap(({ slot, kind, volid, storage }) => {
    if (!storage)
      return volid === "none" || parseProperties(config[slot]).shared === "1" ? [] : [`the host's device ${volid}`];
    // A new VM's volumes are copied to its storage, and detached ones are not cloned at all.
    const endsOn = guest || kind === "cdrom" || slot in raw ? storage : (source?.storage ?? storage);
    return isLocal(endsOn) && (guest || kind !== "unused") ? [`${slot} on the local storage "${endsOn}"`] : [];
  });
  const disks = (vm.disks ?? []).flatMap(({ name, storage = home }) =>
    storage && isLocal(storage) ? [`the disk "${name}" on the local storage "${storage}"`] : [],
  );
  const devices = Object.keys(config).filter(
    (key) => /^(hostpci|usb)\d+$/.test(key) && !/mapping=|spice/.test(config[key] ?? ""),
  );
  const ties = [...drives, ...disks, ...devices.map((key) => `the unmapped device ${key}`)];
  const refuse = (message: string): void => void problems.push({ path: "failover", message });
  if (inventory.hosts.length + inventory.silent.length < 2) refuse("A single node has nowhere to fail over to.");
  else if (ties.length > 0)
    refuse(`These would die with the VM's node: ${ties.join(", ")}. Use shared storage and mapped devices.`);
  if (vm.placement.host ?? vm.placement.labels ?? vm.placement.together) {
    warnings.push(
      `Proxmox's HA manager picks the node on which ${vm.name} recovers, and knows nothing of its \`placement\`. Add an HA rule that says the same.`,
    );
  }
}
