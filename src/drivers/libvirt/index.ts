export type { LibvirtVmOptions } from "./domain/hatch.js";
export { libvirt } from "./driver.js";
export type { LibvirtHost, LibvirtOptions } from "./options.js";
