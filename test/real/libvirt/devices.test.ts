import { expect, test } from "vitest";
import {
  ABRUPT,
  adopted,
  applyOne,
  cleanUpAfterEach,
  defineByHand,
  expectNoChanges,
  expectOnly,
  fileOf,
  lab,
  openCluster,
  seedFile,
  stopped,
  withXml,
} from "./harness.js";

cleanUpAfterEach();

const commandLine = (): Promise<string> => lab.virsh("host1", ["domxml-to-native qemu-argv --domain db"]);
const devices = async (): Promise<string> => (await lab.virsh("host1", ["dumpxml db"])).split("<devices>")[1] ?? "";

test("a new VM has a VGA and one socket, takes snapshots stopped or running, and its log follows it", async () => {
  const cluster = openCluster(ABRUPT);
  await applyOne(cluster, stopped({ cpus: 2 }));
  expect(await commandLine()).toMatch(/-smp 2,sockets=1,.*"driver":"VGA"/s);
  expect(await lab.shell("host1", `qemu-img check ${await fileOf("host1", "db", "vdz")}`)).toContain("No errors");
  for (const command of [
    "snapshot-create-as db off",
    "start db --paused",
    "snapshot-create-as db on",
    "destroy db",
    "snapshot-delete db off --children",
  ]) {
    await lab.virsh("host1", [command]);
  }

  await lab.shell("host1", "echo last words >>$(ls /var/lib/libvirt/images/*.log)");
  await expectOnly([await applyOne(cluster, stopped({ cpus: 2, placement: { host: "host2" } }))]);
  expect(await lab.shell("host2", "cat /var/lib/libvirt/images/*.log")).toBe("last words");
  await cluster.destroy("shop");
  await expectOnly([]);
});

test("a VM from before those defaults plans nothing, and gets them with a change that restarts it", async () => {
  const cluster = openCluster();
  await applyOne(cluster, stopped({ cpus: 2 }));
  const seed = await fileOf("host1", "db", "vdz");
  await lab.shell("host1", `qemu-img convert -f qcow2 -O raw ${seed} /run/raw && cp /run/raw ${seed}`);
  const released = (await lab.virsh("host1", ["dumpxml db"]))
    .replace(/<video>.*<\/video>|<cpu .*<\/cpu>|<log [^>]*>|,"keys":\[\]|,"defaults":1/gs, "")
    .replace(/type='qcow2' discard='unmap'(?=\/>\s*<source file='[^']*seed)/, "type='raw'");
  await lab.virsh("host1", ["define", "/dev/stdin"], released);
  expect(await cluster.plan(stopped({ cpus: 2 }))).toMatchObject({ steps: [], warnings: [] });
  await applyOne(cluster, stopped({ cpus: 2, tags: ["live"] }));
  expect(await lab.virsh("host1", ["dumpxml db"])).not.toMatch(/<video|<topology|<log /);

  const vm = await applyOne(cluster, stopped({ cpus: 2, networks: undefined, cloudInit: { user: "ops" } }));
  expect(await lab.virsh("host1", ["dumpxml db"])).toMatch(/<topology sockets='1'.*console\.log.*type='vga'/s);
  expect(await seedFile("host1", "db", "network-config")).toContain(vm.address);
});

test("the escape hatch replaces built-in devices, which return when it goes", async () => {
  const cluster = openCluster();
  const serial = "<serial type='pty'><target port='0'/><log file='/var/log/libvirt/qemu/mine'/></serial>";
  const usb = "<controller type='usb' model='qemu-xhci'/><input type='tablet' bus='usb'/>";
  const BUILT_IN =
    /<serial |<video>|type='(vga|cirrus)'|model='(none|qemu-xhci)'|(mine|console\.log)(?=.*<\/serial>)/gs;
  await applyOne(cluster, stopped(withXml(serial)));
  expect((await devices()).match(BUILT_IN)).toEqual(["model='none'", "<serial ", "mine", "<video>", "type='vga'"]);
  await applyOne(cluster, stopped(withXml(`${usb}<video><model type='cirrus'/></video>`)));
  expect((await devices()).match(BUILT_IN)).toEqual([
    "model='qemu-xhci'",
    "<serial ",
    "console.log",
    "<video>",
    "type='cirrus'",
  ]);
  await applyOne(cluster, stopped(withXml("")));
  expect((await devices()).match(BUILT_IN)).toEqual([
    "model='none'",
    "<serial ",
    "console.log",
    "<video>",
    "type='vga'",
  ]);
});

test("more disks than a q35 guest has free slots are planned as a restart", async () => {
  await defineByHand("host1", { machine: "q35" });
  await lab.virsh("host1", ["start db"]);
  const cluster = openCluster(ABRUPT);
  const fleet = (...names: string[]) => adopted({ disks: names.map((name) => ({ name, size: "1MiB" })) });
  await cluster.apply(fleet());
  expect((await cluster.plan(fleet("logs"))).steps).toMatchObject([{ impact: "live" }]);
  expect((await cluster.plan(fleet("logs", "data"))).steps).toMatchObject([{ impact: "restart" }]);
  await applyOne(cluster, fleet("logs", "data"));
  expect((await lab.virsh("host1", ["domblklist db"])).match(/-data-/g)).toHaveLength(2);
});

test("a link that is no bridge is shared by macvtap, and a bridge's port is refused", async () => {
  const cluster = openCluster(ABRUPT);
  const on = (network: string, more = {}) => stopped({ networks: [{ network, pool: "lan", ...more }] });
  await expect(cluster.plan(on("uplink"))).rejects.toThrow(/no bridge, free link/);
  await expect(cluster.plan(on("spare", { mtu: 1400 }))).rejects.toThrow(/macvtap takes the MTU/);
  expect((await cluster.plan(on("spare"))).warnings.join()).toMatch(/macvtap.*own host cannot reach it/);
  await applyOne(cluster, on("spare"));
  expect(await devices()).toMatch(/<interface type='direct'>.*<source dev='spare' mode='bridge'/s);
  await applyOne(cluster, on("br0", { mtu: 1400 }));
  await applyOne(cluster, on("br0"));
  expect(await devices()).toMatch(/<interface type='bridge'>/);
  expect(await devices()).not.toContain("<mtu");
});

test("an adopted VM's MTU, host name and addresses outlast a new key", async () => {
  const address = await lab.boot("host1", "db", 100);
  await lab.shell(
    "host1",
    `virsh destroy db; virsh dumpxml db | sed "s|<rom |<mtu size='1400'/>&|" | virsh define /dev/stdin`,
  );
  const cluster = openCluster();
  const spec = { name: "ledger", key: "db", state: "stopped" as const, networks: [{ network: "br0" }] };
  await cluster.apply(adopted({ ...spec, name: "db" }));
  await applyOne(cluster, adopted({ ...spec, cloudInit: { sshKeys: ["ssh-ed25519 AAAAone"] } }));
  expect(await seedFile("host1", "ledger", "network-config")).toContain(`${address}/24`);
  expect(await seedFile("host1", "ledger", "meta-data")).toContain('local-hostname: "db"');
  expect(await lab.virsh("host1", ["domblklist ledger"])).not.toContain("db-seed.iso");
  expect(await lab.virsh("host1", ["dumpxml ledger"])).toContain("<mtu size='1400'");

  const networks = [{ network: "br0", address: `${lab.net}.101/24` }];
  const { warnings } = await cluster.plan(
    adopted({ ...spec, networks, cloudInit: { sshKeys: ["ssh-ed25519 AAAAtwo"] } }),
  );
  expect(warnings).toEqual([
    expect.stringMatching(/removed .* can still log in/),
    expect.stringContaining(`That drops ${address}.`),
  ]);
});

test("a seed that cannot be read is not replaced without networks, and a missing one is warned of", async () => {
  await defineByHand("host1");
  const cluster = openCluster();
  await cluster.apply(adopted({ state: "stopped" }));
  const keyed = adopted({ state: "stopped", cloudInit: { user: "ops" } });
  expect((await cluster.plan(keyed)).warnings.join()).toMatch(/falls back to DHCP/);
  await lab.shell(
    "host1",
    "f=/var/lib/libvirt/images/fat.img; mkfs.vfat -C -n CIDATA $f 1024 && virsh attach-disk db $f vdb --config",
  );
  await expect(cluster.plan(keyed)).rejects.toThrow(/cannot read the network settings/);
});

test("the plan says what is declared and will not take effect", async () => {
  const cluster = openCluster();
  const disks = [{ name: "data", size: "1MiB" }];
  await applyOne(cluster, stopped({ disks }));
  await lab.shell("host1", `rm ${await fileOf("host1", "db", "vdb")}`);
  await expectNoChanges(cluster, stopped({ disks }));
  const cloudInit = {
    sshKeys: ["ssh-ed25519 AAAAone"],
    userData: "version: v1alpha1\n",
    searchDomains: ["example.com"],
  };
  const fleet = stopped({
    name: "ledger",
    key: "db",
    disks: [{ ...disks[0]!, storage: "shared" }],
    cloudInit,
    driverOptions: { libvirt: { machine: "q35" } },
  });
  const { warnings } = await cluster.plan(fleet);
  const expected = [
    /is not cloud-init's/,
    /data of db cannot be read/,
    /stays in the pool "default"/,
    /keeps its host name "db"/,
    /stays on the machine type pc-i440fx/,
    /search domains but no name servers/,
  ];
  expect(warnings).toEqual(expected.map((pattern) => expect.stringMatching(pattern)));
});

test("a plan sees the present size of each disk of a stopped VM, and a root disk whose file has gone", async () => {
  const cluster = openCluster(ABRUPT);
  const fleet = stopped({ rootDisk: "64MiB", disks: [{ name: "data", size: "1MiB" }] });
  await applyOne(cluster, fleet);
  await expectNoChanges(cluster, fleet);
  const [root, data] = [await fileOf("host1", "db", "vda"), await fileOf("host1", "db", "vdb")];

  await lab.shell("host1", `qemu-img resize ${root} 96M && qemu-img resize ${data} 3M`);
  await expect(cluster.plan(fleet)).rejects.toThrow(/at least "96MiB".*at least "3MiB"/s);

  await lab.shell("host1", `rm ${root}`);
  const { steps, warnings } = await cluster.plan(stopped({ disks: [{ name: "data", size: "3MiB" }] }));
  expect(steps).toEqual([]);
  expect(warnings).toEqual([expect.stringMatching(/root disk of db cannot be read/)]);
});
