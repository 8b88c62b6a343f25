// Declares a group of web servers on libvirt hosts, lets virsh move one, and grows them with half of them up.
//
//   npx tsx examples/libvirt.ts --image debian-12.qcow2 --network br0 --cidr 192.0.2.0/24 \
//     --first 192.0.2.100 --last 192.0.2.199 hv1 hv2 hv3
//
// The image must be in each host's default pool and serve HTTP on port 80. For the virsh step, root on each host
// must be able to log in to the others.
import { execFile } from "node:child_process";
import { parseArgs, promisify } from "node:util";
import { createCluster, type Fleet, fileStore, formatPlan } from "drover";
import { libvirt } from "drover/libvirt";

const { values, positionals: hosts } = parseArgs({
  allowPositionals: true,
  options: {
    image: { type: "string" },
    network: { type: "string", default: "br0" },
    cidr: { type: "string" },
    first: { type: "string" },
    last: { type: "string" },
    count: { type: "string", default: "4" },
    "memory-mib": { type: "string", default: "1024" },
    "ssh-config": { type: "string" },
    store: { type: "string", default: ".drover" },
  },
});
const { image, network, cidr, first, last, "ssh-config": configFile } = values;
if (!image || !cidr || !first || !last || hosts.length < 2) {
  console.error("Give --image, --cidr, --first, --last and at least two hosts.");
  process.exit(2);
}

const cluster = createCluster({
  drivers: [libvirt({ hosts: hosts.map((host) => `qemu+ssh://${host}/system`), ssh: { configFile } })],
  store: fileStore(values.store),
  pools: { lan: { cidr, range: [first, last] } },
});

const shop = (memoryMiB: number): Fleet => ({
  name: "example-shop",
  groups: [
    {
      name: "web",
      count: Number(values.count),
      vm: { image, cpus: 1, memory: `${memoryMiB}MiB`, networks: [{ network, pool: "lan" }] },
      rollout: { minAvailable: "50%", health: { http: { port: 80, path: "/" } } },
    },
  ],
});
const small = shop(Number(values["memory-mib"]));
const large = shop(Number(values["memory-mib"]) * 1.5);

try {
  console.log(formatPlan(await cluster.plan(small)));
  const { vms } = await cluster.apply(small);
  for (const { name, host, address } of vms) console.log(`${name} answers at ${address} on ${host}`);

  const [moved] = vms;
  const target = hosts.find((host) => host !== moved?.host);
  if (moved?.host) {
    const migrate = `virsh -c qemu:///system migrate --live --persistent --undefinesource --copy-storage-all ${moved.id} qemu+ssh://${target}/system`;
    await promisify(execFile)("ssh", [...(configFile ? ["-F", configFile] : []), moved.host, migrate]);
    const { steps } = await cluster.plan(small);
    console.log(`virsh moved ${moved.name} to ${target}, and the plan has ${steps.length} steps`);
  }

  const plan = await cluster.plan(large);
  console.log(formatPlan(plan));
  const stopListening = cluster.on("rollout", ({ type, key, available, floor }) => {
    console.log(`${key} ${type}: ${available} available, floor ${floor}`);
  });
  await cluster.apply(large, { plan });
  stopListening();
} finally {
  const { steps } = await cluster.destroy(small.name).finally(() => cluster.close());
  console.log(`destroyed ${steps.length} VMs`);
}
