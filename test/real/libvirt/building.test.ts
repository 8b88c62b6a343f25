import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  ABRUPT,
  allVolumes,
  answerOf,
  applyOne,
  cleanUpAfterEach,
  disksOf,
  expectOnly,
  HEALTHY,
  lab,
  openCluster,
  SMALL,
  single,
} from "./harness.js";

cleanUpAfterEach();

test("a UEFI guest boots from a full, grown clone, and hostile text stays text all the way into it", async () => {
  const name = `it's "a" <b>&$(reboot);,\`x\` é`;
  const description = "]]></description><name>evil</name>\n$(reboot) &amp; 😀";
  const userData = '#cloud-config\nwrite_files: [{path: /x, content: "\'<&>$(y)\\n"}]\n';
  const spec = { name, key: "odd", description, tags: ["<a>", "b&c"], cloudInit: { userData } };
  const cluster = openCluster(ABRUPT);
  const fleet = single({ ...spec, firmware: "uefi", clone: "full", rootDisk: "48MiB", memory: "384MiB" }, HEALTHY);
  const vm = await applyOne(cluster, fleet);

  expect(await answerOf(vm.address)).toMatchObject({ firmware: "uefi", hostname: "it-s-a-b-reboot-x" });
  expect(await disksOf(vm.address)).toMatchObject({ vda: { sizeMiB: 48 } });
  expect(await lab.get(vm.address, "/user-data")).toBe(userData);
  expect(await lab.domains(vm.host)).toEqual([name]);
  expect(await lab.virsh(vm.host, ["desc", vm.id])).toBe(description);
  expect(await lab.virsh(vm.host, ["dumpxml", vm.id])).not.toContain("images/base.qcow2");
  expect((await openCluster().vms())[0]).toMatchObject({ name, tags: spec.tags });
  expect(await lab.shell(vm.host, "ls /var/lib/libvirt/qemu/nvram")).toBe(`${vm.id}_VARS.fd`);

  await cluster.destroy("shop");
  await expectOnly([]);
  expect(await lab.shell(vm.host, "ls /var/lib/libvirt/qemu/nvram")).toBe("");
});

test("a local image is uploaded once a host, arrives whole, and outlives its VMs", async () => {
  const cluster = openCluster();
  const uploads = new Set<string>();
  cluster.on("progress", ({ key }) => uploads.add(key));
  const vm = { ...SMALL, image: lab.imageFile, state: "stopped" as const, placement: { host: "host2" } };
  await cluster.apply({ name: "shop", groups: [{ name: "web", count: 2, vm }] });
  await cluster.apply({ name: "shop", groups: [{ name: "web", count: 3, vm }] });
  expect(uploads.size).toBe(1);

  await cluster.destroy("shop");
  const [image = "", ...rest] = await allVolumes();
  expect([image, ...rest]).toEqual([
    expect.stringMatching(/^host2\/drover-image-\w+\.qcow2$/),
    image.replace("qcow2", "verified"),
  ]);
  const uploaded = await readFile(join(lab.hosts[1]!.folder, "lib", "images", image.slice("host2/".length)));
  expect(uploaded.equals(await readFile(lab.imageFile))).toBe(true);
});

test("all that the hosts lack is reported at once, before any write", async () => {
  const networks = [{ network: "br9" }, { network: "br0", vlan: 7 }];
  const disks = [{ name: "data", size: "1MiB", storage: "nowhere" }];
  const error = await openCluster()
    .apply(single({ name: "a/b", image: "missing.qcow2", cpuModel: "Nehalen", flavor: "large", networks, disks }))
    .catch((thrown) => thrown);
  expect(error.problems.map(({ path }: { path: string }) => path.replace("vms[0].", "")).sort()).toEqual([
    "cpuModel",
    "disks[0].storage",
    "flavor",
    "image",
    "name",
    "networks[0].network",
    "networks[1].vlan",
  ]);
  expect(error.message).toContain('Did you mean "Nehalem"?');
  await expectOnly([]);
});

test("a volume of a deleted VM stays if someone has attached it elsewhere or built on it", async () => {
  const cluster = openCluster();
  const disks = ["lent", "base", "free"].map((name) => ({ name, size: "1MiB" }));
  const { host, disks: made } = await applyOne(cluster, single({ disks, state: "stopped" }));
  const [lent, base] = made.map(({ id }) => id);
  const disk = `<disk type='file'><source file='/var/lib/libvirt/images/${lent}'/><target dev='vda'/></disk>`;
  const borrower = `<domain type='qemu'><name>borrower</name><memory>65536</memory><os><type>hvm</type></os><devices>${disk}</devices></domain>`;
  await lab.virsh(host, ["define", "/dev/stdin"], borrower);
  await lab.virsh(host, [
    `vol-create-as default top.qcow2 1M --format qcow2 --backing-vol ${base} --backing-vol-format qcow2`,
  ]);

  await cluster.destroy("shop");
  expect(await lab.domains(host)).toEqual(["borrower"]);
  expect(await lab.volumes(host)).toEqual(["base.qcow2", base, lent, "top.qcow2"]);
});

test("a VM that was undefined by hand comes back around the disks that it left", async () => {
  const cluster = openCluster();
  const fleet = single({ disks: [{ name: "data", size: "1MiB" }], state: "stopped" });
  const vm = await applyOne(cluster, fleet);
  const files = "/var/lib/libvirt/images/drover-*.qcow2";
  await lab.shell(vm.host, `for file in ${files}; do qemu-img snapshot -c witness $file; done; virsh undefine db`);

  const again = await applyOne(cluster, fleet, true);
  expect(again).toMatchObject({ host: vm.host, address: vm.address, disks: vm.disks });
  const snapshots = await lab.shell(vm.host, `for file in ${files}; do qemu-img snapshot -l $file; done`);
  expect(snapshots.match(/witness/g)).toHaveLength(2);
  await expectOnly([again]);
});
