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
  // The fleet's name owns the VMs, so each stack has its own, and refuses to touch another's.
  fleet: loadFleet("vms", { name: `homelab-${pulumi.getStack()}` }),
  takeOver: false,
  allowDataLoss: config.getObject("allowDataLoss"),
});

export const vmids = fleet.vms.apply((vms) => Object.fromEntries(Object.values(vms).map(({ name, id }) => [name, id])));
