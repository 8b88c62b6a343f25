export { openstack } from "./driver.js";
export type { OpenStackAuth, OpenStackOptions, OpenStackVmOptions } from "./options.js";
