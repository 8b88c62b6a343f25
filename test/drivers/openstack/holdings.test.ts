import { describe, expect, it } from "vitest";
import type { Server } from "../../../src/drivers/openstack/api/wire.js";
import { DISK, UID as UID_KEY } from "../../../src/drivers/openstack/labels.js";
import { DEBIAN, startProject } from "./project.js";
import { markOf, serverOf, UID } from "./samples.js";

const inState = (status: string, state: string): Partial<Server> => ({ status, "OS-EXT-STS:vm_state": state });
const SHELVED = inState("SHELVED_OFFLOADED", "shelved_offloaded");
const volumeOn = (server_id: string) => ({
  ...{ id: "v1", name: "web-data", status: "in-use", size: 1, attachments: [{ server_id }] },
  metadata: { [UID_KEY]: UID, [DISK]: "data" },
});
const withDisk = (keep: boolean) => markOf({ disks: [{ name: "data", keep }] });
const disks = [{ name: "data", size: "1GiB" }];

describe("a server in a state of its own", () => {
  it.each([
    [SHELVED, "Unshelve it first"],
    [inState("ERROR", "error"), "Hard-reboot it first"],
    [inState("RESCUE", "rescued"), "unrescue"],
    [{ locked: true }, "unlock"],
  ])("is refused in the plan of an adoption: %j", async (state, remedy) => {
    const { plan } = await startProject({ servers: [serverOf({ ...state, metadata: {}, tags: [] })] });
    await expect(plan({ adopt: true })).rejects.toThrow(remedy);
  });

  it("plans nothing while it is locked and unchanged, and lets an administrator make only a harmless change", async () => {
    const servers = [serverOf({ locked: true })];
    const [member, admin] = [await startProject({ servers }), await startProject({ servers, role: "admin" })];
    expect((await member.plan()).steps).toEqual([]);
    await expect(member.plan({ description: "new" })).rejects.toThrow("is locked");
    expect((await admin.plan({ description: "new" })).steps).toHaveLength(1);
    await expect(admin.plan({ state: "stopped" })).rejects.toThrow("is locked");
  });

  it("is not passed for running in rescue mode, and is not waited for by a deletion", async () => {
    const { plan, cluster } = await startProject({ servers: [serverOf(inState("RESCUE", "rescued"))] });
    expect((await plan()).warnings).toContainEqual(expect.stringContaining("rescue mode"));
    await expect(cluster.destroy("shop")).rejects.toThrow("unrescue");
  });

  it("is unshelved by a change only with a warning", async () => {
    const { plan } = await startProject({ servers: [serverOf(SHELVED)] });
    expect(await plan({ state: "stopped" })).toMatchObject({ steps: [], warnings: [] });
    expect((await plan({ state: "stopped", tags: ["a"] })).warnings).toEqual([expect.stringContaining("unshelves")]);
  });
});

describe("a declared disk", () => {
  it("that another server has is refused, and is not lost by a deletion", async () => {
    const { plan, cluster } = await startProject({
      servers: [serverOf({}, withDisk(false))],
      volumes: [volumeOn("s2")],
    });
    await expect(plan({ disks })).rejects.toThrow("attached to server s2");
    const { steps, warnings } = await cluster.destroy("shop", { dryRun: true });
    expect([steps[0]?.loses, warnings]).toEqual([["root disk"], [expect.stringContaining("web-data (v1) behind")]]);
  });

  it("that was deleted by hand is made again with a warning", async () => {
    const { plan } = await startProject({ servers: [serverOf({}, withDisk(false))] });
    expect((await plan({ disks })).warnings).toEqual([expect.stringContaining("gets an empty one")]);
  });

  it("that is kept blocks a deletion by which Nova would take it", async () => {
    const attached = { "os-extended-volumes:volumes_attached": [{ id: "v1", delete_on_termination: true }] };
    const { cluster } = await startProject({
      servers: [serverOf(attached, withDisk(true))],
      volumes: [volumeOn("s1")],
    });
    await expect(cluster.destroy("shop", { dryRun: true })).rejects.toThrow("delete_on_termination");
  });
});

describe("a rebuild", () => {
  const cloudInit = { user: "ops" };

  it("is refused if the image asks for a TPM, which a deletion then names", async () => {
    const { plan, cluster } = await startProject({
      servers: [serverOf()],
      images: [{ ...DEBIAN, hw_tpm_version: "2.0" }],
    });
    await expect(plan({ cloudInit })).rejects.toThrow("has a TPM");
    expect((await cluster.destroy("shop", { dryRun: true })).steps[0]?.loses).toEqual(["root disk", "TPM state"]);
  });

  it("is refused if the image is gone, which is otherwise not needed", async () => {
    const { plan } = await startProject({ servers: [serverOf()], images: [] });
    expect((await plan()).steps).toEqual([]);
    await expect(plan({ cloudInit })).rejects.toThrow("its image is deleted");
  });
});

it("says that keys which have left the spec still log in", async () => {
  const mark = markOf({ digests: { cloudInit: "a" }, notes: { keyPair: "ops" } });
  const { plan } = await startProject({ servers: [serverOf({ key_name: "ops" }, mark)] });
  const { steps, warnings } = await plan();
  expect([steps, warnings]).toEqual([[], [/SSH keys/, /key pair ops/].map((it) => expect.stringMatching(it))]);
});
