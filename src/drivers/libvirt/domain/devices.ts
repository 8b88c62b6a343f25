import { DroverError } from "../../../base/errors.js";
import type { WantedNic } from "../../driver.js";
import { readName } from "../storage/names.js";
import { childOf, childrenOf, element, ensureChild, removeChildren, setChild, type XmlElement } from "../xml.js";
import { devicesOf, macOf, readNic, targetOf } from "./layout.js";

const LETTERS = [..."abcdefghijklmnopqrstuvwxyz"];
const TARGETS = ["", ...LETTERS].flatMap((first) => LETTERS.map((last) => `vd${first}${last}`));

export function addDevice(definition: XmlElement, device: XmlElement): void {
  ensureChild(definition, "devices").children.push(device);
}

export function removeDisks(definition: XmlElement, targets: readonly string[]): void {
  removeChildren(childOf(definition, "devices"), (node) => node.name === "disk" && targets.includes(targetOf(node)));
}

export const diskAt = (definition: XmlElement, target: string): XmlElement | undefined =>
  devicesOf(definition, "disk").find((disk) => targetOf(disk) === target);

export const targetsOf = (definition: XmlElement): string[] => devicesOf(definition, "disk").map(targetOf);

/** The first free target, or with `from` the first from there on. */
export function freeTarget(taken: readonly string[], from = "vda"): string {
  const target = TARGETS.slice(TARGETS.indexOf(from)).find((candidate) => !taken.includes(candidate));
  if (!target) throw new DroverError("unsupported", "The VM has no room for another disk.");
  return target;
}

export function diskElement(path: string, target: string, format: string, serial?: string): XmlElement {
  return element(
    "disk",
    { type: "file", device: "disk" },
    element("driver", { name: "qemu", type: format, discard: format === "qcow2" ? "unmap" : undefined }),
    element("source", { file: path }),
    element("target", { dev: target, bus: "virtio" }),
    serial !== undefined && element("serial", {}, serial),
  );
}

/** Points a disk at another file, and keeps its place in the guest. */
export function setDiskFile(disk: XmlElement | undefined, path: string, format: string): void {
  if (!disk) return;
  disk.attributes.type = "file";
  removeChildren(disk, ({ name }) => ["backingStore", "auth", "encryption"].includes(name));
  setChild(disk, "source", element("source", { file: path }));
  Object.assign(ensureChild(disk, "driver").attributes, { name: "qemu", type: format });
}

/** Points a disk at the same file under another path. Its encryption stays. */
export function setDiskPath(disk: XmlElement | undefined, path: string): void {
  if (!disk) return;
  disk.attributes.type = "file";
  removeChildren(disk, ({ name }) => name === "backingStore");
  ensureChild(disk, "source").attributes = { file: path };
}

// The daemon repeats the first serial port as a console.
const logsOf = (definition: XmlElement): XmlElement[] =>
  [...devicesOf(definition, "serial"), ...devicesOf(definition, "console")].flatMap((it) => childrenOf(it, "log"));

/** The file in which the host keeps what the guest writes to its serial port. */
export const logOf = (definition: XmlElement): string | undefined => logsOf(definition)[0]?.attributes.file;

/** Points the log that Drover set up at another path. */
export function moveLog(definition: XmlElement, path: string): void {
  for (const { attributes } of logsOf(definition)) if (readName(attributes.file)) attributes.file = path;
}

/** Adds or changes an interface, and keeps what was added to it by hand. */
export function setNic(definition: XmlElement, formerMac: string | undefined, nic: WantedNic, type: string): void {
  const present = devicesOf(definition, "interface");
  let node = present.find((it) => macOf(it) === nic.mac) ?? present.find((it) => macOf(it) === formerMac);
  if (!node) {
    node = element("interface", {}, element("model", { type: "virtio" }), element("rom", { enabled: "no" }));
    addDevice(definition, node);
  }
  const before = readNic(node);
  if (before.network !== nic.network) {
    node.attributes.type = type;
    const source = type === "direct" ? { dev: nic.network, mode: "bridge" } : { [type]: nic.network };
    setChild(node, "source", element("source", source));
    setChild(node, "virtualport", undefined);
  }
  ensureChild(node, "mac").attributes.address = nic.mac;
  if (before.vlan !== nic.vlan) {
    setChild(node, "vlan", nic.vlan === undefined ? undefined : element("vlan", {}, element("tag", { id: nic.vlan })));
  }
  if (nic.mtu !== undefined) setChild(node, "mtu", element("mtu", { size: nic.mtu }));
  else if (nic.unset?.includes("mtu")) setChild(node, "mtu", undefined);
}

export function removeNics(definition: XmlElement, macs: readonly string[]): void {
  removeChildren(childOf(definition, "devices"), (node) => node.name === "interface" && macs.includes(macOf(node)));
}
