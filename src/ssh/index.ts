export type { SshOptions } from "./options.js";
export { openTunnel, withTunnel } from "./tunnel.js";
export type { Tunnel, TunnelEvents, TunnelOptions } from "./tunnel-types.js";
