import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, it } from "vitest";
import { cloud, connectByProxy, lab, reach, single } from "./harness.js";

it("takes a running server's disks, restores them under today's identity, and loses them with the server", async () => {
  const { cluster, proxy } = await connectByProxy();
  const disks = [{ name: "data", size: "1GiB" }];
  const { vm } = await reach(cluster, single({ disks }));
  let isLost = false;
  proxy.interfere = async ({ line }, forward) => {
    const reply = await forward();
    if (isLost || line !== "POST volumev3/snapshots") return reply;
    isLost = true;
    return undefined;
  };
  await cluster.snapshots.take(single({ disks }), { name: "monday" });
  const [[part, ...doubles], [image]] = [await cloud.volumeSnapshots(), await cloud.images()];
  expect([isLost, doubles, part?.volume_id, image?.instance_uuid]).toEqual([true, [], vm.disks[0]?.id, vm.id]);

  const later = single({ disks, image: "lab-image-2" });
  await reach(cluster, later, true);
  await cluster.snapshots.take(later, { name: "tuesday" });
  expect(await cluster.snapshots.list(later)).toMatchObject([
    { key: "db", name: "monday", consistency: "crash" },
    { name: "tuesday" },
  ]);
  const restore = () => cluster.snapshots.restore(later, { name: "monday", allowDataLoss: true });
  await expect(restore()).rejects.toThrow("Delete the snapshot tuesday first");
  await cluster.snapshots.delete(later, { name: "tuesday" });
  await restore();
  expect(await cloud.server(vm.id)).toMatchObject({ status: "ACTIVE", image: { id: image?.id } });
  expect(await readFile(join(lab.folder, "log/reverts.log"), "utf8")).toContain(`${part?.volume_id} ${part?.id}`);
  expect(await cloud.volumes()).toMatchObject([{ id: vm.disks[0]?.id, status: "in-use" }]);
  expect((await cluster.plan(single({ disks }))).steps).toEqual([]);
  expect((await cluster.plan(later)).steps).toMatchObject([{ action: "replace" }]);

  expect((await cluster.destroy("shop")).steps[0]?.loses).toEqual(["root disk", "disk data", "snapshot monday"]);
  expect(await cloud.everything()).toEqual([]);
});
