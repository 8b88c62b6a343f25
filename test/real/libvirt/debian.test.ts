// The README's program with a real Debian 12 guest, judged over ssh. The tests run in order and share its three boots.
import { copyFile, readFile } from "node:fs/promises";
import { join } from "node:path";
import { type Cluster, type Fleet, formatPlan, type Vm } from "drover";
import { libvirt } from "drover/libvirt";
import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { run } from "../../lab/install.js";
import { installDebian } from "../../lab/libvirt/install.js";
import { DRIVER, expectNoChanges, expectOnly, lab, migrateByHand, openCluster } from "./harness.js";

const PATIENCE_MS = 900_000;
vi.setConfig({ testTimeout: PATIENCE_MS });

// The runcmd lasts until the first test lets it end.
const USER_DATA = `#cloud-config
users: [{ name: app }]
fs_setup: [{ device: /dev/disk/by-id/virtio-data, filesystem: ext4, label: data, partition: auto, overwrite: false }]
mounts: [[LABEL=data, /srv]]
runcmd: ["touch /run/begun; until [ -e /srv/go ]; do sleep 1; done; echo set-up-done >/dev/ttyS0"]
`;

const driver = libvirt({ ...DRIVER, shutdown: { timeout: "5m" } });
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
  const rollout = {
    health: [{ tcp: { port: 22 } }, { cloudInit: true }],
    healthInterval: "5s",
    healthTimeout: `${PATIENCE_MS}ms`,
  };
  return { name: "shop", groups: [{ name: "web", count: 1, vm: { ...spec, ...changes }, rollout }] };
}

async function inGuest(command: string): Promise<string> {
  const options = ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "ConnectTimeout=120"].flatMap((it) => [
    "-o",
    it,
  ]);
  return (await run("ssh", ["-F", lab.sshConfig, ...options, `ops@${vm.address}`, command])).stdout.trim();
}

async function askAgent(execute: string, given?: object) {
  const command = JSON.stringify({ execute, arguments: given });
  return JSON.parse(await lab.virsh(vm.host!, ["qemu-agent-command", vm.id, command])).return;
}

async function apply(fleet: Fleet, allowDataLoss = false): Promise<string> {
  const plan = await cluster.plan(fleet);
  [vm] = (await cluster.apply(fleet, { plan, allowDataLoss })).vms as [Vm];
  expect(JSON.parse(await inGuest("cat /run/cloud-init/result.json")).v1.errors).toEqual([]);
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
  cluster = openCluster({}, { drivers: [driver], pools: { lan: { ...lab.pool(), gateway: `${lab.net}.2` } } });
}, 2 * PATIENCE_MS);

afterAll(async () => {
  await cluster.close();
  await lab.reset();
});

test("the cloudInit gate waits for a slow runcmd, and the boot log shows its output", async () => {
  const ended = vi.fn();
  const applying = apply(shop());
  applying.then(ended, ended);
  const isInRuncmd = async () => {
    [vm] = (await cluster.vms({ fleet: "shop" })) as [Vm];
    await askAgent("guest-file-close", { handle: await askAgent("guest-file-open", { path: "/run/begun" }) });
  };
  await Promise.race([applying, vi.waitFor(isInRuncmd, { timeout: PATIENCE_MS, interval: 3000 })]);
  expect(await cluster.status(shop())).toMatchObject([{ healthy: false }]);
  await inGuest("true");
  expect(ended).not.toHaveBeenCalled();
  await inGuest("sudo touch /srv/go");
  expect(await applying).toContain("web-1");
  expect(await cluster.bootLog("shop", "web-1")).toMatch(/Loading Linux.*set-up-done/s);
});

test("it has booted through GRUB, and has its name, user, key, addresses and grown disk", async () => {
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

test("exec returns output and status through the agent, and names a program that is missing", async () => {
  const exec = (command: string[], input?: string) => cluster.exec("shop", "web-1", command, { input, timeout: "5m" });
  expect(await exec(["sh", "-c", "whoami; cat >&2; exit 3"], "é")).toEqual({
    exitCode: 3,
    stdout: "root\n",
    stderr: "é",
  });
  expect(await exec(["sh", "-c", "kill -9 $$"])).toMatchObject({ exitCode: 137 });
  await expect(exec(["head", "-c", "3500000", "/dev/zero"])).rejects.toThrow(/more than libvirt can return/);
  await expect(exec(["no-such-program"])).rejects.toThrow(/no-such-program could not be started/);
});

test("virsh migrates it live, and the plan is empty", async () => {
  const boot = () => inGuest("cat /proc/sys/kernel/random/boot_id");
  const before = await boot();
  await migrateByHand("host1", "host2", vm.id, "--persistent --undefinesource --copy-storage-all");
  vm = { ...vm, host: "host2" };
  await expectNoChanges(cluster, shop());
  expect(await boot()).toBe(before);
});

test("the next run undoes a freeze that a killed snapshot left, and its snapshot is quiesced", async () => {
  const kill = new AbortController();
  vi.spyOn(driver.capabilities!.snapshots!, "take").mockImplementationOnce(async () => {
    await lab.virsh(vm.host!, ["domfsfreeze", vm.id]);
    kill.abort();
    throw kill.signal.reason;
  });
  await expect(cluster.snapshots.take(shop(), { name: "one", signal: kill.signal })).rejects.toThrow();
  expect(await askAgent("guest-fsfreeze-status")).toBe("frozen");
  const { snapshots } = await cluster.snapshots.take(shop(), { name: "one" });
  expect(snapshots).toMatchObject([{ name: "one", consistency: "quiesced" }]);
  expect(await askAgent("guest-fsfreeze-status")).toBe("thawed");
});

test("files written after the snapshot are gone after a restore, and it gets more memory", async () => {
  await inGuest("sudo touch /srv/late /root/late && sync");
  // Restored while it is off, so that one boot shows both changes.
  await lab.virsh(vm.host!, ["destroy", vm.id]);
  await cluster.snapshots.restore(shop(), { name: "one", allowDataLoss: ["web-1"] });
  await apply(shop({ memory: "768MiB" }));
  await cluster.snapshots.delete("shop", { name: "one" });
  expect(await inGuest("sudo find /srv /root -name late")).toBe("");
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
