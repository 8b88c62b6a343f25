import * as pulumi from "@pulumi/pulumi";
import { DroverFleet } from "drover/pulumi";
import { loadFleet } from "drover/yaml";

const config = new pulumi.Config();

const fleet = new DroverFleet("homelab", {
  cluster: {
    drivers: [
      {
        type: "proxmox",
        endpoints: config.requireObject("endpoints"),
        ca: config.get("ca"),
        // Read at each run, so the token is in no state and can be rotated.
        token: { env: "PVE_TOKEN" },
        vmids: [4000, 4099],
      },
    ],
    // Who each VM is, and so its VMID, is marked on the VM. This folder only coordinates, and may be new at each run.
    store: { type: "file", path: ".drover" },
  },
  fleet: loadFleet("vms", { name: "homelab" }),
  allowDataLoss: config.getObject("allowDataLoss"),
});

export const vmids = fleet.vms.apply((vms) => Object.fromEntries(Object.values(vms).map(({ name, id }) => [name, id])));
