import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readdirSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { createCluster, memoryStore } from "drover";
import { memoryDriver } from "drover/testing";
import { expect, it, onTestFinished } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { failure } from "../../support/cluster.js";
import { serveImage } from "../../support/image-server.js";

it.each([
  ["downloads", randomBytes(2 ** 21)],
  ["unpacks", gzipSync(Buffer.alloc(2 ** 21, "data"))],
])("leaves nothing when the disk fills while it %s, and goes on once there is room", async (_, bytes) => {
  const imageCache = folderWith();
  execFileSync("mount", ["-t", "tmpfs", "-o", "size=1m", "tmpfs", imageCache]);
  onTestFinished(() => void execFileSync("umount", [imageCache]));
  const lab = memoryDriver({ fetchImages: true, hosts: [{ name: "a", cpus: 8, memory: "8GiB" }] });
  await using cluster = createCluster({ drivers: [lab], store: memoryStore(), imageCache });
  const { url, checksum } = await serveImage(bytes);
  const fleet = { name: "shop", images: { debian: { url, checksum } }, vms: [{ name: "web", image: "debian" }] };

  expect((await failure(cluster.apply(fleet))).message).toContain("the disk is full");
  expect([lab.truth(), readdirSync(imageCache)]).toEqual([[], []]);

  execFileSync("mount", ["-o", "remount,size=8m", imageCache]);
  await cluster.apply(fleet);
  expect(lab.truth()).toHaveLength(1);
});
