import { createCluster, memoryStore } from "drover";
import { libvirt } from "drover/libvirt";
import { XMLParser } from "fast-xml-parser";
import { expect, onTestFinished, test } from "vitest";
import { FakeDaemon, markedDomain, refuse } from "./fake-daemon.js";

/** A host that has the image, and notes the definitions that it is sent before it refuses them. */
async function setUp(types: string[]) {
  const daemon = await FakeDaemon.start();
  const definitions: string[] = [];
  Object.assign(daemon.handlers, FakeDaemon.withImage(types), {
    define: (xml: string) => definitions.push(xml) && refuse(9, "enough"),
  });
  const cluster = createCluster({ drivers: [libvirt({ hosts: [daemon.host("a")] })], store: memoryStore() });
  onTestFinished(() => cluster.close());
  return { daemon, cluster, definitions };
}

test.each([
  [["qemu", "kvm"], { type: "kvm", cpu: { mode: "host-model" } }],
  [["qemu"], { type: "qemu" }],
])("a host that offers %j gets the fastest kind of domain", async (types, expected) => {
  const { cluster, definitions } = await setUp(types);
  await expect(cluster.apply({ name: "shop", vms: [{ name: "db", image: "base.qcow2" }] })).rejects.toThrow(/enough/);
  const parser = new XMLParser({ ignoreAttributes: false, attributeNamePrefix: "" });
  expect(parser.parse(definitions[0] ?? "").domain).toMatchObject({ name: "db", ...expected });
});

test("every fault of a spec is reported at once, with its path, before any write", async () => {
  const { daemon, cluster, definitions } = await setUp(["kvm"]);
  daemon.domains = [{ ...markedDomain({ name: "taken" }), mark: undefined }];
  const vms = [
    { name: "taken", image: "base.qcow2", rootDisk: "512MiB", cpus: 6, firmware: "uefi" as const },
    {
      name: "b",
      image: "./no/such/file.qcow2",
      id: "100",
      description: "bell\u0007",
      cloudInit: { dns: ["192.0.2.1"] },
    },
    { name: "c", driverOptions: { libvirt: { xml: "<domain><name>x</name></domain>", machin: "q35" } } },
  ];
  const error = await cluster.apply({ name: "shop", vms }).catch((thrown) => thrown);
  expect(error.problems.map(({ path }: { path: string }) => path).sort()).toEqual([
    "vms[0].cpus",
    "vms[0].firmware",
    "vms[0].name",
    "vms[0].rootDisk",
    "vms[1].cloudInit.dns",
    "vms[1].description",
    "vms[1].id",
    "vms[1].image",
    "vms[2].driverOptions.libvirt.machin",
    "vms[2].driverOptions.libvirt.xml",
    "vms[2].image",
  ]);
  expect(definitions).toEqual([]);
});

test("every fault of the options is reported at once, without quoting a URI", () => {
  const options = {
    hosts: [
      "qemu+tcp://hv1/system",
      "qemu+ssh://root:secret@hv2/system",
      { uri: "qemu+ssh://-oProxyCommand=x/system", label: {} },
    ],
    timeout: "0s",
    shutdown: { timeout: "90" },
  };
  const paths = /hosts\[0\].*hosts\[1\].*hosts\[2\]\.uri.*Did you mean "labels".*timeout.*shutdown\.timeout/s;
  expect(() => libvirt(options)).toThrow(paths);
  expect(() => libvirt(options)).not.toThrow(/secret/);
  expect(() => libvirt({ hosts: ["qemu+ssh://a@hv1/system", "qemu+ssh://b@hv1:2222/system"] })).toThrow(
    /already called "hv1"/,
  );
  expect(() => libvirt({ hosts: [] })).toThrow(/hosts: This must not be empty/);
});
