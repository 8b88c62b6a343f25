import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { type Fleet, fileStore } from "drover";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { group, lab, SSH_KEY } from "./support.js";

describe("the Kubernetes example", () => {
  it("keeps its VMIDs through a rename, a migration by hand and the loss of the store", async () => {
    const { pve, open, reach } = await lab();
    const folder = mkdtempSync(join(tmpdir(), "drover-example-"));
    const log = vi.spyOn(console, "log").mockImplementation(() => {});
    onTestFinished(() => {
      log.mockRestore();
      vi.unstubAllEnvs();
      rmSync(folder, { recursive: true, force: true });
    });
    const { endpoints, token, ca } = pve.options;
    const env = { PVE_ENDPOINTS: endpoints.join(), PVE_TOKEN: token, PVE_CA: ca, SSH_KEY, DROVER_STORE: folder };
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    const { fleet } = await import("../../../examples/proxmox-kubernetes.js");

    const made = pve.truth();
    const named = (prefix: string) => made.filter(({ name }) => name?.startsWith(prefix));
    expect(
      named("control")
        .map(({ node }) => node)
        .sort(),
    ).toEqual(["pve1", "pve2", "pve3"]);
    expect(named("worker")).toMatchObject(
      Array(5).fill({ status: "running", volumes: { scsi1: { bytes: 100 * 2 ** 30 } } }),
    );

    const [control, { count: _count, ...workers }] = fleet.groups as [never, NonNullable<Fleet["groups"]>[number]];
    const members = [...[1, 2, 3, 4].map((n) => ({ name: `worker-${n}` })), { name: "gpu-1", formerly: ["worker-5"] }];
    const renamed = { ...fleet, groups: [control, { ...workers, members }] };
    await reach(renamed, false, open({}, { store: fileStore(folder) }));
    pve.move("worker-1", pve.guest("worker-1").node === "pve1" ? "pve2" : "pve1");
    rmSync(folder, { recursive: true });

    const cluster = open({}, { store: fileStore(folder) });
    expect(await cluster.plan(renamed)).toMatchObject({ steps: [], blocked: [] });
    const ids = made.map(({ name, vmid }) => [name === "worker-5" ? "gpu-1" : name, String(vmid)]);
    expect((await cluster.vms()).map(({ name, id }) => [name, id]).sort()).toEqual(ids.sort());
    expect(pve.truth().map(({ boots }) => boots)).toEqual(Array(8).fill(1));
  });
});

describe("the conformance command", () => {
  it("runs in the range that it is given, refuses one that is in use, and exits by itself", {
    timeout: 300_000,
  }, async () => {
    const { pve, writes } = await lab();
    pve.addGuest({ vmid: 600, name: "theirs" });
    const run = (vmids: string) => {
      const target = ["--endpoint", pve.options.endpoints[0]!, "--fingerprint", pve.fingerprints[0]!, "--vmids", vmids];
      const args = ["--import", "tsx", "scripts/proxmox-conformance.ts", ...target, "--migrate"];
      const env = { ...process.env, PVE_TOKEN: pve.options.token };
      return promisify(execFile)(process.execPath, [...args, "--image", "debian-12", "--other-image", "debian-13"], {
        env,
      });
    };
    await expect(run("600-601")).rejects.toMatchObject({ code: 2, stderr: expect.stringContaining("in use (600)") });
    expect(writes()).toEqual([]);

    expect((await run("700-701")).stdout).toMatch(/^(\d+) of \1 checks passed\.$/m);
    expect(new Set(writes().map(({ params }) => params.newid ?? params.vmid))).toEqual(new Set(["700", "701"]));
    expect([pve.truth().map(({ name }) => name), pve.orphans()]).toEqual([["theirs"], []]);
  });
});

describe("an empty plan", () => {
  it("costs one request for each further VM", async () => {
    const { pve, cluster, reach } = await lab();
    async function cost(count: number): Promise<number> {
      await reach(group(count));
      pve.requests.length = 0;
      await cluster.plan(group(count));
      return pve.requests.length;
    }
    const [few, more] = [await cost(1), await cost(5)];
    expect(more - few).toBe(4);
  });
});
