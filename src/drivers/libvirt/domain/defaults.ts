import { childOf, element, ensureChild, textOf, type XmlElement } from "../xml.js";
import { addDevice, logOf } from "./devices.js";
import { devicesOf } from "./layout.js";

/** Rises when {@link addDefaults} gains something, which a VM then gets at its next change that restarts it. */
export const DEFAULTS_EDITION = 1;

/** The GRUB of Debian's cloud images does not start the kernel without one. */
export function addVideo(definition: XmlElement): void {
  if (devicesOf(definition, "video").length > 0) return;
  addDevice(definition, element("video", {}, element("model", { type: "vga" })));
}

/** Adds what real images expect, where the definition says nothing. `log` is the file for the serial console. */
export function addDefaults(definition: XmlElement, log: string | undefined): void {
  addVideo(definition);
  const cpu = ensureChild(definition, "cpu");
  // QEMU would make each CPU a socket, and desktop Windows uses only two of those.
  if (!childOf(cpu, "topology") && !childOf(cpu, "numa")) {
    cpu.children.push(element("topology", { sockets: 1, cores: textOf(childOf(definition, "vcpu")), threads: 1 }));
  }
  if (log !== undefined && logOf(definition) === undefined) {
    devicesOf(definition, "serial")[0]?.children.push(element("log", { file: log, append: "on" }));
  }
}
