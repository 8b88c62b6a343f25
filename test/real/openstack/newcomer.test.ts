import { createHash } from "node:crypto";
import { gzipSync } from "node:zlib";
import { expect, it } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { serveImage } from "../../support/image-server.js";
import { cloud, connect, lab, reach, single } from "./harness.js";

it("boots an image by URL, shows its console, and prunes the image only after its server", async () => {
  const disk = Buffer.alloc(2 ** 16, "stock image");
  const { ranges: downloads, ...stock } = await serveImage(gzipSync(disk));
  const cluster = connect({}, { imageCache: folderWith() });
  const fleet = { ...single({ image: "stock", networks: [] }), images: { stock } };
  const { vm } = await reach(cluster, fleet);
  const [image, ...doubles] = await cloud.images();
  expect([image?.os_hash_value, doubles]).toEqual([createHash("sha512").update(disk).digest("hex"), []]);
  expect([downloads.length, (await cloud.server(vm.id)).image]).toMatchObject([1, { id: image?.id }]);

  expect(await cluster.bootLog(fleet, "db")).toContain("FAKE CONSOLE OUTPUT");
  await expect(cluster.exec(fleet, "db", ["true"])).rejects.toThrow(/no guest agent.*no address for SSH/);

  expect(await cluster.images.prune()).toMatchObject({ removed: [], kept: [{ id: image?.id }] });
  await cluster.destroy("shop");
  await cluster.images.prune();
  expect(await cloud.everything()).toEqual([]);
});

it("discovers an awkward server as a fleet whose first apply only marks it", async () => {
  const { id } = await cloud.boot("nas", {
    flavorRef: lab.facts.flavors["lab.scratch"],
    networks: Array(2).fill({ uuid: lab.facts.networkId }),
    metadata: { password: "hunter2" },
    config_drive: true,
  });
  const volume = await cloud.addVolume(id, "by-hand", true);
  const floatingip = { floating_network_id: lab.facts.publicNetworkId, port_id: (await cloud.ports())[1]?.id };
  await cloud.call("network", "POST", "/v2.0/floatingips", { floatingip });
  const parts = () => Promise.all([cloud.ports(), cloud.floatingIps(), cloud.volumes(), cloud.actions(id)]);
  const before = await parts();

  const cluster = connect();
  const discovery = await cluster.discover({ name: "estate" });
  expect(discovery.unsaid.nas?.join()).toMatch(new RegExp(`${volume}.*metadata password.*ephemeral`));
  expect(JSON.stringify(discovery)).not.toContain("hunter2");
  expect((await reach(cluster, discovery.fleet)).impacts).toEqual(["adopt none"]);
  expect(await parts()).toEqual(before);
  expect((await cloud.server(id)).metadata.password).toBe("hunter2");
});
