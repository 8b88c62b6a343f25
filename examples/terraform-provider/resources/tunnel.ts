import type { TunnelOptions } from "drover/ssh";
import type { Ephemeral } from "../protocol/provider.js";

export const tunnel: Ephemeral = {
  description: "A loopback port that is forwarded over SSH for as long as anything that refers to it is at work.",
  attributes: {
    via: { type: "string", is: "required", description: "The SSH server: an alias, or [user@]host[:port]." },
    to: { type: "string", is: "required", description: "The far end: host:port, or the path of a Unix socket." },
    ssh: { type: "dynamic", is: "optional", sensitive: true, description: "The options of drover/ssh." },
    host: { type: "string", is: "computed", description: "The loopback address to connect to." },
    port: { type: "number", is: "computed", description: "The port to connect to. Plan and apply each get their own." },
  },

  async open({ via, to, ssh }) {
    // Terraform starts the provider many times a run, and most of those need no SSH.
    const { openTunnel } = await import("drover/ssh");
    const opened = await openTunnel({ via, to, ssh: ssh ?? undefined } as TunnelOptions);
    return { computed: { host: opened.host, port: opened.port }, close: () => opened.close() };
  },
};
