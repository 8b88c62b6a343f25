export type { ProxmoxVmOptions } from "./decide/vm-options.js";
export { proxmox } from "./driver.js";
export type { ProxmoxOptions } from "./options.js";
