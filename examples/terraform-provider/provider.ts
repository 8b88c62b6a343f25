import type { Provider } from "./protocol/provider.js";
import { allocation } from "./resources/allocation.js";
import { currentStack } from "./resources/cluster.js";
import { fleet } from "./resources/fleet.js";
import { tunnel } from "./resources/tunnel.js";

export const provider: Provider = {
  description: "Fleets of VMs on libvirt, Proxmox VE and OpenStack.",
  attributes: {
    cluster: {
      type: "dynamic",
      is: "optional",
      sensitive: true,
      description: "Drivers, store and pools, as openCluster takes them. None of it is saved in the state.",
    },
    stack: {
      type: "string",
      is: "optional",
      description: "Names this state among those that share the cluster. By default, the folder and the workspace.",
    },
  },
  contextFor: ({ stack }) => ({ stack: typeof stack === "string" ? stack : currentStack() }),
  resources: { drover_fleet: fleet, drover_allocation: allocation },
  ephemerals: { drover_tunnel: tunnel },
};
