import { readFile } from "node:fs/promises";
import { libvirt } from "drover/libvirt";
import { driverConformance } from "drover/testing";
import { expect, test } from "vitest";
import { checksumOf } from "../../support/image-server.js";
import {
  ABRUPT,
  allVolumes,
  applyOne,
  cleanUpAfterEach,
  DRIVER,
  fileOf,
  lab,
  openCluster,
  SMALL,
  stopped,
} from "./harness.js";

cleanUpAfterEach();

const image = await readFile(lab.imageFile);
const capabilities = ["images", "discovery", "snapshots", "console", "exec"] as const;
const checks = driverConformance({
  driver: () => libvirt({ ...DRIVER, ...ABRUPT }),
  pools: { lan: lab.pool() },
  vm: SMALL,
  larger: { memory: "320MiB" },
  capabilities,
  vmFor: { exec: { cloudInit: { userData: "#cloud-config\nbootcmd: [lab-agent]\n" } } },
  imageFile: { path: lab.imageFile, format: "qcow2", bytes: image.length, virtualMiB: 32, checksum: checksumOf(image) },
  rootDisk: {
    async write({ host, id }, text) {
      const file = await fileOf(host!, id);
      await lab.shell(
        host!,
        `cat >/run/text && qemu-io -f qcow2 -c 'write -s /run/text 512k ${text.length}' ${file}`,
        text,
      );
    },
    async read({ host, id }) {
      const file = await fileOf(host!, id);
      return lab.shell(
        host!,
        `qemu-img convert ${file} /run/disk && tail -c +524289 /run/disk | head -c 6; rm /run/disk`,
      );
    },
  },
});

for (const { name, run } of checks.slice(-capabilities.length)) {
  test(name, async () => {
    await run();
    expect(await allVolumes()).toEqual([]);
  });
}

test("the boot log is the end of a long log, and reaches back across a rotation", async () => {
  const cluster = openCluster();
  await applyOne(cluster, stopped());
  expect(await cluster.bootLog("shop", "db")).toBe("");
  const [, log] = /<log file='(.*?)'/.exec(await lab.virsh("host1", ["dumpxml db"]))!;
  await lab.shell("host1", `seq 200000 >${log}.0 && echo last >${log}`);
  const text = await cluster.bootLog("shop", "db");
  expect(text).toMatch(/\n199999\n200000\nlast\n?$/);
  expect(text.length).toBeLessThanOrEqual(256 * 1024);
});
