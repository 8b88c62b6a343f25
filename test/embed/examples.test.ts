import { expect, it } from "vitest";
import { loadManifests } from "../../examples/kubevirt-format/load.js";

it("reads the KubeVirt-like manifests, with their bases and their sizes without units", async () => {
  const small = { state: "running", cpus: 2, image: "debian-12", rootDisk: "20GiB" };
  expect(await loadManifests("shop", new URL("../../examples/kubevirt-format/vms", import.meta.url))).toEqual({
    name: "shop",
    vms: [
      { ...small, name: "web", memory: "2048MiB", tags: [], disks: [], networks: [{ network: "br0" }] },
      {
        ...small,
        name: "db",
        memory: "16384MiB",
        tags: ["tier-data"],
        disks: [{ name: "data", size: "200GiB" }],
        networks: [{ network: "br0", vlan: 20 }],
      },
    ],
  });
});
