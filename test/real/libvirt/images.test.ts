import { readFile } from "node:fs/promises";
import { gzipSync } from "node:zlib";
import type { Fleet, VmTemplate } from "drover";
import { expect, test } from "vitest";
import { serveImage } from "../../support/image-server.js";
import {
  allVolumes,
  applyOne,
  cleanUpAfterEach,
  expectNoChanges,
  fileOf,
  HOSTS,
  lab,
  openCluster,
  SMALL,
  temporaryFolder,
} from "./harness.js";

cleanUpAfterEach();

const IMAGES = "/var/lib/libvirt/images";

function shop({ url, checksum }: { url: string; checksum: string }, count: number, vm: VmTemplate = {}): Fleet {
  const spec = { ...SMALL, image: "os", state: "stopped", ...vm } as const;
  return {
    name: "shop",
    images: { os: { url, checksum } },
    groups: [{ name: "web", count, spread: "require", vm: spec }],
  };
}

const open = async () => openCluster({}, { imageCache: await temporaryFolder() });
const placesOfImages = async () =>
  (await allVolumes()).filter((name) => /drover-image-.*(qcow2|img)$/.test(name)).map((name) => name.split("/")[0]);

test("an image is downloaded once for three hosts, and pruned only where no disk needs it", async () => {
  const server = await serveImage(gzipSync(await readFile(lab.imageFile), { level: 1 }));
  const cluster = await open();
  await applyOne(cluster, shop(server, 3));
  expect([server.ranges.length, await placesOfImages()]).toEqual([1, HOSTS]);
  const { vms } = await cluster.apply(shop({ ...server, url: `${server.url}/moved` }, 3));
  for (const { host, id } of vms)
    await lab.shell(host!, `qemu-img compare ${await fileOf(host!, id)} ${IMAGES}/base.qcow2`);
  expect(server.ranges).toHaveLength(1);
  expect((await cluster.images.prune()).removed).toEqual([]);

  // One overlay is in a pool and in no domain, and the other the reverse.
  const overlay = (file: string) => `qemu-img create -f qcow2 -F qcow2 -b ${IMAGES}/drover-image-*.qcow2 ${file}`;
  await lab.shell("host1", overlay(`${IMAGES}/mine.qcow2`));
  await lab.shell("host2", `mkdir -p /run/disks && ${overlay("/run/disks/mine.qcow2")}`);
  const disk =
    "<disk type='file'><driver type='qcow2'/><source file='/run/disks/mine.qcow2'/><target dev='vda'/></disk>";
  const xml = `<domain type='qemu'><name>mine</name><memory>65536</memory><os><type>hvm</type></os><devices>${disk}</devices></domain>`;
  await lab.virsh("host2", ["define", "/dev/stdin"], xml);
  await cluster.destroy("shop");
  const { removed, kept } = await cluster.images.prune();
  expect(removed).toMatchObject([{ host: "host3", checksum: server.checksum }]);
  expect(kept.map(({ neededBy }) => neededBy)).toEqual([
    expect.stringContaining("mine.qcow2 on host1"),
    expect.stringContaining("domain mine on host2"),
  ]);
  expect(await placesOfImages()).toEqual(["host1", "host2"]);
});

test("a shared pool holds one copy, which a snapshot keeps after a new image, and a silent host too", async () => {
  const [first, second] = [await serveImage(Buffer.alloc(2 ** 20, 1)), await serveImage(Buffer.alloc(2 ** 20, 2))];
  const cluster = await open();
  await applyOne(cluster, shop(first, 2, { storage: "shared" }));
  expect(await cluster.images.list()).toMatchObject([{ host: null, sizeMiB: 1, checksum: first.checksum }]);
  await cluster.snapshots.take("shop", { name: "old", keys: ["web-1"] });
  await applyOne(cluster, shop(second, 2, { storage: "shared" }), true);
  expect((await cluster.images.prune()).removed).toEqual([]);

  await cluster.snapshots.delete("shop", { name: "old" });
  await lab.powerOff("host3");
  const wary = openCluster({ timeout: "5s" });
  expect((await wary.images.prune()).kept).toContainEqual(
    expect.objectContaining({ checksum: first.checksum, neededBy: expect.stringContaining("host3") }),
  );
  await lab.powerOn("host3");
  expect((await openCluster().images.prune()).removed).toMatchObject([{ checksum: first.checksum }]);
  expect(await placesOfImages()).toEqual(["shared"]);
});

test("an image that is wrong or too large leaves nothing, and half an upload is never used", async () => {
  const server = await serveImage(Buffer.alloc(2 ** 21, 7));
  const cluster = await open();
  const pinned = { placement: { host: "host1" }, disks: [{ name: "data", size: "1MiB", keep: true }] };
  const wrong = { ...server, checksum: `sha256:${"0".repeat(64)}` };
  await expect(cluster.apply(shop(wrong, 1, pinned))).rejects.toThrow(/checksum/);
  await expect(cluster.apply(shop(server, 1, { ...pinned, rootDisk: "1MiB" }))).rejects.toThrow(/too small/);
  expect(await allVolumes()).toEqual([]);

  const file = `${IMAGES}/drover-image-${server.checksum.replace(":", "-")}.img`;
  await lab.shell("host1", `printf half >${file}`);
  await applyOne(cluster, shop(server, 1, pinned));
  expect(await lab.shell("host1", `sha256sum ${file}`)).toContain(server.checksum.slice(7));

  // A VM that is built again around its kept disk needs the image again.
  await cluster.destroy("shop");
  expect((await cluster.images.prune()).removed).toHaveLength(1);
  const unpinned = shop(server, 1, { disks: pinned.disks });
  await cluster.apply(unpinned);
  await expectNoChanges(cluster, unpinned);
  expect(await placesOfImages()).toEqual(["host1"]);
});
