// The machines of a Kubernetes cluster on three Proxmox nodes. Drover picks each VMID once and marks it on the VM.
//
//   export PVE_ENDPOINTS=pve1.example.com,pve2.example.com PVE_TOKEN='drover@pve!ci=…'
//   export PVE_CA="$(cat pve-root-ca.pem)" SSH_KEY="$(cat ~/.ssh/id_ed25519.pub)"
//   npx tsx examples/proxmox-kubernetes.ts
import { createCluster, type Fleet, fileStore, formatPlan } from "drover";
import { proxmox } from "drover/proxmox";

const { PVE_ENDPOINTS = "", PVE_TOKEN, PVE_CA, SSH_KEY = "", DROVER_STORE = ".drover" } = process.env;

const cluster = createCluster({
  drivers: [proxmox({ endpoints: PVE_ENDPOINTS.split(","), token: PVE_TOKEN, ca: PVE_CA, vmids: [4000, 4099] })],
  store: fileStore(DROVER_STORE),
  pools: { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1", range: ["192.0.2.100", "192.0.2.199"] } },
});

export const fleet: Fleet = {
  name: "kubernetes",
  defaults: {
    image: "debian-12",
    rootDisk: "32GiB",
    autostart: true,
    networks: [{ network: "vmbr0", pool: "lan" }],
    cloudInit: { user: "ops", sshKeys: [SSH_KEY] },
  },
  groups: [
    {
      name: "control",
      count: 3,
      vm: { cpus: 2, memory: "4GiB", tags: ["kubernetes", "control"] },
      spread: "require",
      // etcd needs two of its three members. Add `health: { tcp: { port: 6443 } }` once Kubernetes is installed.
      rollout: { minAvailable: 2 },
    },
    {
      name: "worker",
      count: 5,
      after: ["control"],
      vm: {
        cpus: 4,
        memory: "16GiB",
        tags: ["kubernetes", "worker"],
        disks: [{ name: "data", size: "100GiB", keep: true }],
      },
      rollout: { maxUnavailable: 2 },
    },
  ],
};

try {
  const plan = await cluster.plan(fleet);
  console.log(formatPlan(plan));
  const { vms } = await cluster.apply(fleet, { plan });
  for (const { name, id, host, address } of vms) console.log(`${name}  VMID ${id}  ${host}  ${address}`);
} finally {
  await cluster.close();
}
