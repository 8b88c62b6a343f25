import { addDevice, diskAt, freeTarget, targetsOf } from "../domain/devices.js";
import { type DiskLayout, devicesOf, readDisks } from "../domain/layout.js";
import { childOf, childrenOf, ensureChild, formatXml, removeChildren, type XmlElement } from "../xml.js";

const placeOf = ({ path, volume, target }: DiskLayout): string => path ?? volume?.name ?? target;

/** Adds a device. It keeps its address unless another has that, since guests name interfaces after it. */
function carry(definition: XmlElement, device: XmlElement): void {
  const copy = structuredClone(device);
  for (const name of ["address", "boot"]) {
    const taken = devicesOf(definition).flatMap((it) => childrenOf(it, name).map(formatXml));
    removeChildren(copy, (child) => taken.includes(formatXml(child)));
  }
  addDevice(definition, copy);
}

/** Gives a snapshot's definition today's interfaces, and the data disks that were added since. */
export function keepIdentity(restored: XmlElement, today: XmlElement): void {
  removeChildren(childOf(restored, "devices"), ({ name }) => name === "interface");
  for (const nic of devicesOf(today, "interface")) carry(restored, nic);

  const held = readDisks(restored).map(placeOf);
  for (const disk of readDisks(today).filter((it) => it.role === "data" && !held.includes(placeOf(it)))) {
    const node = structuredClone(diskAt(today, disk.target));
    if (!node) continue;
    if (targetsOf(restored).includes(disk.target)) {
      const taken = [...targetsOf(restored), ...targetsOf(today)].map((target) => `vd${target.slice(2)}`);
      ensureChild(node, "target").attributes.dev = disk.target.slice(0, 2) + freeTarget(taken).slice(2);
      removeChildren(node, ({ name }) => name === "address");
    }
    carry(restored, node);
  }
}
