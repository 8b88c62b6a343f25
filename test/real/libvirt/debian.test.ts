// The README's program with a real Debian 12 guest, judged over ssh. The tests run in order and share its three boots.
import { copyFile, readFile } from "node:fs/promises";
import { join } from "node:path";
import { type Cluster, type Fleet, formatPlan, type Vm } from "drover";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { run } from "../../lab/install.js";
import { installDebian } from "../../lab/libvirt/install.js";
import { expectNoChanges, expectOnly, lab, migrateByHand, openCluster } from "./harness.js";

const PATIENCE_MS = 900_000;
vi.setConfig({ testTimeout: PATIENCE_MS });

const USER_DATA = `#cloud-config
users: [{ name: app }]
fs_setup: [{ device: /dev/disk/by-id/virtio-data, filesystem: ext4, label: data, partition: auto, overwrite: false }]
mounts: [[LABEL=data, /srv]]
`;

let cluster: Cluster;
let key: string;
let vm: Vm;
const images: string[] = [];

function shop(changes = {}): Fleet {
  const spec = {
    image: "debian-12.qcow2",
    cpus: 1,
    memory: "512MiB",
    rootDisk: "2GiB",
    disks: [{ name: "data", size: "64MiB", keep: true }],
    networks: [{ network: "br0", pool: "lan", ipv6: { address: "fd00:d::7/64", gateway: "fd00:e::1" } }],
    cloudInit: { user: "ops", sshKeys: [key], userData: USER_DATA },
  };
  const rollout = { health: { tcp: { port: 22 } }, healthTimeout: `${PATIENCE_MS}ms` };
  return { name: "shop", groups: [{ name: "web", count: 1, vm: { ...spec, ...changes }, rollout }] };
}

async function inGuest(command: string): Promise<string> {
  const options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "ConnectTimeout=120"].flatMap((it) => [
    "-o",
    it,
  ]);
  return (await run("ssh", ["-F", lab.sshConfig, ...options, `ops@${vm.address}`, command])).stdout.trim();
}

async function apply(fleet: Fleet, allowDataLoss = false): Promise<string> {
  const plan = await cluster.plan(fleet);
  [vm] = (await cluster.apply(fleet, { plan, allowDataLoss })).vms as [Vm];
  // sshd answers before cloud-init has finished.
  const finished = "until [ -e /run/cloud-init/result.json ]; do sleep 2; done; cat /run/cloud-init/result.json";
  const result = await vi.waitFor(() => inGuest(finished), { timeout: PATIENCE_MS, interval: 2000 });
  expect(JSON.parse(result).v1.errors).toEqual([]);
  await expectNoChanges(cluster, fleet);
  return formatPlan(plan);
}

beforeAll(async () => {
  const image = await installDebian();
  for (const [host, name] of [
    ["host1", "debian-12.qcow2"],
    ["host2", "debian-12-next.qcow2"],
  ] as const) {
    await copyFile(image, join(lab.folder, "hosts", host, "lib", "images", name));
    images.push(`${host}/${name}`);
  }
  key = (await readFile(`${lab.key}.pub`, "utf8")).trim();
  cluster = openCluster(
    { shutdown: { timeout: "5m" } },
    { pools: { lan: { ...lab.pool(), gateway: `${lab.net}.2` } } },
  );
}, 2 * PATIENCE_MS);

afterAll(async () => {
  await cluster.close();
  await lab.reset();
});

test("it boots through GRUB, and has its name, user, key, addresses and grown disk", async () => {
  expect(await apply(shop())).toContain("web-1");
  const seen = await inGuest(
    "hostname; whoami; id -un app; ip -br address show eth0; ip route; ip -6 route; df -m --output=size /",
  );
  expect(seen).toMatch(new RegExp(`^web-1\nops\napp\neth0 .* ${vm.address}/24 fd00:d::7/64`));
  expect(seen).toContain(`default via ${lab.net}.2 `);
  expect(seen).toMatch(/default via fd00:e::1 .*onlink/);
  expect(Number(/\d+$/.exec(seen))).toBeGreaterThan(1900);
  expect(await lab.shell("host1", "cat /var/lib/libvirt/images/*.log")).toContain("Loading Linux");
  await inGuest("echo ledger | sudo tee /srv/kept /root/lost && sync");
});

test("virsh migrates it live, and the plan is empty", async () => {
  const boot = () => inGuest("cat /proc/sys/kernel/random/boot_id");
  const before = await boot();
  await migrateByHand("host1", "host2", vm.id, "--persistent --undefinesource --copy-storage-all");
  await expectNoChanges(cluster, shop());
  expect(await boot()).toBe(before);
});

test("it gets more memory", async () => {
  await apply(shop({ memory: "768MiB" }));
  const [total, file] = (await inGuest("awk '/MemTotal/ {print $2}' /proc/meminfo; sudo cat /root/lost")).split("\n");
  expect([vm.host, Number(total) > 600_000, file]).toEqual(["host2", true, "ledger"]);
});

test("a new image replaces its root disk, and the kept disk has its data", async () => {
  const { id, address } = vm;
  await apply(shop({ memory: "768MiB", image: "debian-12-next.qcow2" }), true);
  expect(vm).toMatchObject({ id, address });
  expect(await inGuest("hostname; cat /srv/kept; sudo ls /root")).toBe("web-1\nledger");
});

test("a destroy leaves nothing", async () => {
  await cluster.destroy("shop", { deleteKeptDisks: true });
  await expectOnly([], images);
});
