import { attributeOf, childOf, type XmlElement } from "../xml.js";
import { devicesOf } from "./layout.js";

// Slot 0 of a PCI bus is its bridge's. The root of a q35 machine takes nothing while it runs.
const SLOTS: Record<string, number> = {
  "pci-root": 31,
  "pci-bridge": 31,
  "pcie-root-port": 1,
  "pcie-switch-downstream-port": 1,
};

/** How many more virtio devices can be plugged into a running guest. */
export function countFreeSlots(definition: XmlElement): number {
  const devices = devicesOf(definition);
  const addresses = devices.map((it) => childOf(it, "address")?.attributes).filter((it) => it?.type === "pci");
  const buses = devices.filter(({ name, attributes }) => name === "controller" && attributes.type === "pci");
  const isExpress = buses.some(({ attributes }) => attributes.model === "pcie-root");
  let free = 0;
  for (const bus of buses) {
    const { model = "", index } = bus.attributes;
    if (attributeOf(bus, "target", "hotplug") === "off" || isExpress !== model.startsWith("pcie")) continue;
    const used = new Set(addresses.filter((it) => Number(it?.bus) === Number(index)).map((it) => it?.slot));
    free += Math.max(0, (SLOTS[model] ?? 0) - used.size);
  }
  return free;
}
