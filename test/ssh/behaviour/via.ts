import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createCluster, memoryStore } from "drover";
import { proxmox } from "drover/proxmox";
import { describe, expect, it } from "vitest";
import { startProxmox } from "../../lab/proxmox/index.js";
import { eventually, startScript } from "../support/clients.js";
import type { Kit } from "../support/kit.js";

const RUNNER = new URL("../support/runner.ts", import.meta.url);

/** `name` is what the bastion calls the machine that runs the test. */
export function viaBehaviour(kit: Kit, name: string): void {
  const start = async (certified: string) => {
    const pve = await startProxmox({ nodes: 1, address: kit.world.here, certificateNames: [certified] });
    kit.defer(pve.stop);
    const { via, ssh, server } = await kit.bastion();
    const endpoints = pve.options.endpoints.map((endpoint) => endpoint.replace(kit.world.here, name));
    return { pve, server, options: { ...pve.options, endpoints, vmids: [4000, 4099] as [number, number], via, ssh } };
  };

  describe("a driver with via", () => {
    it("plans, applies and destroys in three processes, each with a connection of its own, and saves no address", async () => {
      const { pve, server, options } = await start(name);
      const folder = join(kit.write("run/empty", ""), "..");
      const step = async (action: string) => {
        const { child, finished } = startScript(RUNNER, [action, folder, JSON.stringify(options)]);
        kit.defer(() => child.kill());
        expect(await finished).toEqual({ code: 0, stdout: "", stderr: "" });
        await eventually(async () => expect(await server.sessions()).toBe(0));
        return { logins: server.logins(), vms: pve.truth().map((vm) => vm.name) };
      };
      expect(await step("plan")).toEqual({ logins: 1, vms: [] });
      expect(await step("apply")).toEqual({ logins: 2, vms: ["db"] });

      const files = readdirSync(folder, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
      const saved = files.map((file) => readFileSync(join(file.parentPath, file.name), "utf8")).join("\n");
      expect(saved).toContain('"create"');
      expect(saved + JSON.stringify(pve.truth())).not.toMatch(/127\.0\.0\.1|localhost/);

      expect(await step("destroy")).toEqual({ logins: 3, vms: [] });
      expect(server.forwards).toHaveLength(pve.stats.connections);
    }, 240_000);

    it("sends nothing to a server whose certificate is for another name, even a loopback one", async () => {
      const { pve, options } = await start("localhost");
      const cluster = createCluster({ drivers: [proxmox(options)], store: memoryStore() });
      kit.defer(() => cluster.close());
      const seen = await cluster.hosts().then(JSON.stringify, (error: Error) => error.message);
      expect(seen).toContain("ERR_TLS_CERT_ALTNAME_INVALID");
      expect(pve.requests).toEqual([]);
    });
  });
}
