import { createServer } from "node:http";
import { createCluster, memoryStore } from "drover";
import { proxmox } from "drover/proxmox";
import { expect, it } from "vitest";
import { startProxmox } from "../lab/proxmox/index.js";
import { viaBehaviour } from "./behaviour/via.js";
import { eventually } from "./support/clients.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

const kit = useKit(inProcess);

viaBehaviour(kit, "pve.internal");

it("a health probe goes through its bastion, which closes with the cluster", async () => {
  const pve = await startProxmox({ nodes: 1 });
  kit.defer(pve.stop);
  const { via, ssh, server } = await kit.bastion();
  const port = await kit.listen(createServer((_, reply) => reply.end()));
  const cluster = createCluster({ drivers: [proxmox({ ...pve.options, vmids: [4000, 4099] })], store: memoryStore() });
  kit.defer(() => cluster.close());
  const networks = [{ network: "vmbr0", address: "127.0.0.1/8" }];
  await cluster.apply({
    name: "shop",
    vms: [{ name: "web", image: "debian-12", cpus: 1, memory: "1GiB", networks }],
    rollout: { health: { http: { port }, via, ssh } },
  });
  expect([server.forwards[0], await server.sessions()]).toEqual([`127.0.0.1:${port}`, 1]);
  await cluster.close();
  await eventually(async () => expect(await server.sessions()).toBe(0));
});
