import { expect, it } from "vitest";
import { eventually } from "../../lab/openstack/client.js";
import { cloud, connect, failureOf, lab, reach, single } from "./harness.js";

it("names all that a deletion or a rebuild loses, and refuses beforehand what a snapshot or a lock forbids", async () => {
  const cluster = connect();
  const fleet = single({ flavor: "lab.scratch", disks: [{ name: "data", size: "1GiB" }] });
  const { vm } = await reach(cluster, fleet);
  const [doomed, spared] = [
    await cloud.addVolume(vm.id, "doomed", true),
    await cloud.addVolume(vm.id, "spared", false),
  ];
  const changed = (vm: object) => cluster.plan({ ...fleet, vms: [{ ...fleet.vms![0]!, ...vm }] });
  expect((await changed({ image: "lab-image-2" })).steps[0]?.loses).toEqual(["root disk", "ephemeral disk"]);
  await expect(changed({ flavor: "lab.deep" })).rejects.toThrow("An ephemeral disk cannot shrink");

  const snapshot = { name: "backup", volume_id: vm.disks[0]?.id, force: true };
  await cloud.call("volumev3", "POST", "/snapshots", { snapshot });
  await expect(changed({ disks: [] })).rejects.toThrow("while it is in the snapshot backup");
  await expect(cluster.destroy("shop")).rejects.toThrow("while it is in the snapshot backup");
  await cloud.deleteVolumeSnapshots();

  await cloud.call("compute", "POST", `/servers/${vm.id}/action`, { lock: null });
  await expect(changed({ description: "new" })).rejects.toThrow("is locked");
  await expect(cluster.destroy("shop", { dryRun: true })).rejects.toThrow("is locked");
  await cloud.call("compute", "POST", `/servers/${vm.id}/action`, { unlock: null });
  expect((await cloud.server(vm.id)).status).toBe("ACTIVE");

  const { steps, warnings } = await cluster.destroy("shop");
  expect(steps[0]?.loses).toEqual(["root disk", "disk data", `volume doomed (${doomed})`, "ephemeral disk"]);
  expect(warnings).toEqual([expect.stringContaining(`leaves its volume spared (${spared}) behind`)]);
  await eventually("Cinder", async () => (await cloud.volumes()).every(({ status }) => status !== "deleting"));
  expect(await cloud.everything()).toEqual(["volume spared"]);
});

it("neither calls an adopted root volume lost nor passes over it, when Nova keeps it", async () => {
  const root = { boot_index: 0, source_type: "image", destination_type: "volume", volume_size: 1 };
  const block_device_mapping_v2 = [{ ...root, uuid: lab.facts.images["lab-image"] }];
  const { id } = await cloud.boot("db", { imageRef: undefined, block_device_mapping_v2 });
  const cluster = connect();
  await reach(cluster, single({ adopt: true }));
  const { steps, warnings } = await cluster.destroy("shop", { dryRun: true });
  expect([steps[0]?.loses, warnings]).toEqual([[], [expect.stringContaining("leaves its root volume")]]);

  await cloud.deleteServers([id]);
  const [volume] = await cloud.volumes();
  expect((await cluster.plan(single())).warnings).toContainEqual(
    expect.stringContaining(`stays as the volume ${volume?.id}`),
  );
});

it("refuses what Nova would refuse for a TPM, and names its loss", async () => {
  const cluster = connect({ cloud: "lab-admin" });
  const { vm } = await reach(cluster, single({ flavor: "lab.tpm" }));
  const action = (body: object) => lab.admin.call("compute", "POST", `/servers/${vm.id}/action`, body);
  await expect(action({ rebuild: { imageRef: lab.facts.images["lab-image-2"] } })).rejects.toThrow("vTPM");
  await expect(cluster.plan(single({ flavor: "lab.tpm", cloudInit: { user: "ops" } }))).rejects.toThrow("has a TPM");
  await expect(action({ "os-migrateLive": { host: null, block_migration: "auto" } })).rejects.toThrow("vTPM");
  const to = lab.facts.hosts.find((host) => host !== vm.host) ?? "";
  await expect(cluster.migrate("shop", "db", to)).rejects.toThrow("has a TPM");

  expect((await cluster.plan(single({ flavor: "lab.deep" }))).steps[0]?.loses).toEqual(["TPM state"]);
  await expect(cluster.apply(single({ flavor: "lab.deep" }))).rejects.toMatchObject({ code: "data-loss" });
  expect((await cluster.destroy("shop", { dryRun: true })).steps[0]?.loses).toEqual(["root disk", "TPM state"]);
  expect(await cloud.actions(vm.id)).toEqual(["create"]);
});

it("warns a member of a flavor with no disk, which Nova then refuses", async () => {
  const [cluster, fleet] = [connect(), single({ flavor: "lab.diskless" })];
  expect((await cluster.plan(fleet)).warnings).toEqual([expect.stringContaining("bootFromVolume")]);
  const { message } = await failureOf(cluster.apply(fleet));
  expect(message).toContain("zero disk");
  expect(message).not.toContain("roles");
  expect(await cloud.everything()).toEqual([]);
});
