import { readFile } from "node:fs/promises";
import { libvirt } from "drover/libvirt";
import { driverConformance } from "drover/testing";
import { afterAll, expect, test } from "vitest";
import { checksumOf } from "../../support/image-server.js";
import { ABRUPT, allVolumes, DRIVER, fileOf, lab, SMALL } from "./harness.js";

afterAll(() => lab.reset());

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
