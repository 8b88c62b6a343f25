import { gzipSync } from "node:zlib";
import { describe, expect, it } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { serveImage } from "../../support/image-server.js";
import { group, lab, one } from "./support.js";

async function withImage(...args: Parameters<typeof lab>) {
  const made = await lab(...args);
  const { ranges: downloads, ...stock } = await serveImage(gzipSync(Buffer.alloc(2 ** 20, "\r\n--stock image")));
  return { ...made, downloads, images: { stock }, runner: made.open({}, { imageCache: folderWith() }) };
}

describe("an image by URL", () => {
  it.each([
    { where: "shared storage", storage: undefined, copies: 1, needed: 1 },
    { where: "local storage", storage: "local-lvm", copies: 3, needed: 0 },
  ])("becomes a template on $where, which is pruned once no clone needs it", async ({ storage, copies, needed }) => {
    const { pve, runner, reach, images, downloads, writes } = await withImage({ templates: [] });
    const fleet = group(3, { image: "stock", storage, rootDisk: "2GiB", networks: [{ network: "vmbr0" }] });
    await reach({ ...fleet, images }, false, runner);
    const root = { bytes: 2 * 2 ** 30, data: expect.stringMatching(/^\r\n--stock image/) };
    expect(pve.truth()).toMatchObject(Array(3).fill({ status: "running", volumes: { scsi0: root } }));
    const uploads = writes().filter(({ path }) => path.endsWith("/upload"));
    expect([downloads.length, uploads.length, pve.cluster.uploads.size]).toEqual([1, copies, 0]);

    expect((await runner.images.prune()).kept).toHaveLength(needed);
    const moved = { stock: { ...images.stock, url: `${images.stock.url}-2` } };
    expect((await runner.plan({ ...fleet, images: moved })).steps).toEqual([]);
    await runner.destroy("web");
    await runner.images.prune();
    expect([pve.cluster.guests.size, pve.cluster.volumes]).toEqual([0, []]);
  });

  it("replaces a template's root disk, and leaves nothing behind an import that fails", async () => {
    const { pve, runner, reach, images } = await withImage();
    const next = { ...one({ image: "stock" }), images };
    await reach(one(), false, runner);
    pve.cluster.tasks.onStage = ({ type }, stage) => {
      if (type === "qmcreate" && stage === "allocate") throw new Error("no space left on device");
    };
    await expect(runner.apply(next, { allowDataLoss: true })).rejects.toThrow(/no space left/);
    expect([await runner.images.list(), pve.cluster.uploads.size, pve.orphans()]).toEqual([[], 0, []]);
    expect(pve.guest("db")).toMatchObject({ status: "running", boots: 1 });

    pve.cluster.tasks.onStage = undefined;
    await reach(next, true, runner);
    expect(pve.truth()).toMatchObject([
      { vmid: 4000, volumes: { scsi0: { data: expect.stringContaining("stock image") } } },
    ]);
  });

  it("is refused in the plan where no storage takes uploads", async () => {
    const { runner, images } = await withImage({ storages: { local: { type: "dir", shared: false, content: "iso" } } });
    await expect(runner.plan({ ...one({ image: "stock" }), images })).rejects.toThrow(/content type "import"/);
  });
});
