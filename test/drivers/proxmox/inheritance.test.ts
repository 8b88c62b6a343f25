import type { VmSpec } from "drover";
import { describe, expect, it } from "vitest";
import { group, lab, one, SSH_KEY } from "./support.js";

const withTemplate = (config: Record<string, string | null>, storage = "ceph") =>
  lab({ templates: ["debian-12", "debian-13"].map((name, index) => ({ vmid: 9000 + index, name, storage, config })) });

const BRIDGE = { network: "vmbr0" };

describe("what a spec does not declare", () => {
  it("stays on an adopted VM, also through later changes of its interfaces", async () => {
    const { pve, reach } = await lab();
    const ipconfig0 = "ip=198.51.100.7/24,gw=198.51.100.1,ip6=2001:db8::7/64";
    const config = { net0: "virtio,bridge=vmbr0,tag=40,mtu=9000", ide2: "ceph:cloudinit", ipconfig0 };
    const { net0 } = pve.addGuest({ vmid: 101, name: "nas", config }).config;
    for (const networks of [[BRIDGE], [BRIDGE, { network: "vmbr1" }]]) {
      await reach({ name: "shop", vms: [{ name: "nas", adopt: true, networks }] });
      expect(pve.guest(101).config).toMatchObject({ net0, ipconfig0 });
    }
  });

  it("comes from a template as a guide builds it, and lasts through a new image and a rebuild", async () => {
    const { pve, cluster, reach } = await withTemplate(
      {
        ...{ bios: "ovmf", machine: "q35", efidisk0: "local-lvm:1", scsi0: null, ide2: null, boot: "order=virtio0" },
        ...{ virtio0: "local-lvm:3", scsi1: "local-lvm:cloudinit", net0: "virtio,bridge=vmbr0,tag=30" },
        ipconfig0: "ip=dhcp,ip6=dhcp",
      },
      "local-lvm",
    );
    const spec = {
      rootDisk: "8GiB",
      disks: [{ name: "data", size: "1GiB", keep: true }],
      networks: [BRIDGE],
    } satisfies Partial<VmSpec>;
    const inherited = {
      net0: expect.stringContaining("tag=30"),
      ipconfig0: "ip=dhcp,ip6=dhcp",
      virtio0: expect.stringContaining("size=8G"),
    };
    expect((await cluster.plan(one(spec))).warnings).toEqual([expect.stringMatching(/joins VLAN 30/)]);
    for (const image of ["debian-12", "debian-13", "debian-12"]) {
      await reach(one({ ...spec, image }), true);
      expect(pve.guest("db")).toMatchObject({ status: "running", config: inherited });
      if (image === "debian-13") await cluster.destroy("shop");
    }
  });

  it("goes back to the template's value when it leaves the spec", async () => {
    const { pve, cluster, reach } = await withTemplate({
      cicustom: "vendor=nfs:snippets/agent.yaml",
      ciuser: "debian",
    });
    pve.cluster.files.add("nfs:snippets/meta.yaml");
    await reach(
      one({
        networks: [{ ...BRIDGE, vlan: 7, mtu: 1400, address: "198.51.100.7/24", dns: ["198.51.100.53"] }],
        cloudInit: { user: "ops", sshKeys: [SSH_KEY] },
        driverOptions: {
          proxmox: { config: { scsihw: "lsi", balloon: 0 }, snippets: { meta: "nfs:snippets/meta.yaml" } },
        },
      }),
    );
    expect(pve.guest("db").config.cicustom).toBe("vendor=nfs:snippets/agent.yaml,meta=nfs:snippets/meta.yaml");
    const bare = one({ networks: [BRIDGE], cloudInit: {}, driverOptions: { proxmox: {} } });
    expect((await cluster.plan(bare)).warnings).toContainEqual(expect.stringMatching(/can still log in/));
    await reach(bare);
    const { net0, ipconfig0, scsihw, cicustom, ciuser, ...rest } = pve.guest("db").config;
    expect([ipconfig0, scsihw, cicustom, ciuser]).toEqual([
      "ip=dhcp",
      "virtio-scsi-single",
      "vendor=nfs:snippets/agent.yaml",
      "debian",
    ]);
    expect(net0).toMatch(/bridge=vmbr0$/);
    expect(["balloon", "sshkeys", "nameserver"].filter((key) => key in rest)).toEqual([]);
  });
});

describe("a template's static address", () => {
  it("goes to at most one clone, with a warning, and to none that declares its interfaces", async () => {
    const { pve, cluster, reach } = await withTemplate({
      ipconfig0: "ip=192.0.2.9/24,gw=192.0.2.1,ip6=2001:db8::9/64",
    });
    const pair = { name: "pair", vms: ["a", "b"].map((name) => ({ name, image: "debian-12" })) };
    for (const fleet of [group(3), pair])
      await expect(cluster.plan(fleet)).rejects.toThrow(/static address .* would share/);
    expect((await cluster.apply(one())).warnings).toContainEqual(expect.stringMatching(/static address 192.0.2.9/));
    await expect(cluster.plan(group(1))).rejects.toThrow(/db and this VM would share/);
    await reach(group(1, { networks: [BRIDGE] }));
    expect(pve.guest("web-1").config.ipconfig0).toBe("ip=dhcp");
  });
});

describe("what a spec declares", () => {
  it("may be an IPv6 address beside the first, which goes when it leaves the spec", async () => {
    const { pve, reach } = await lab();
    const nic = { ...BRIDGE, pool: "lan" };
    await reach(one({ networks: [{ ...nic, ipv6: { address: "2001:db8::5/64", gateway: "2001:db8::1" } }] }));
    expect(pve.guest("db").config.ipconfig0).toBe("ip=192.0.2.100/24,gw=192.0.2.1,ip6=2001:db8::5/64,gw6=2001:db8::1");
    await reach(one({ networks: [nic] }));
    expect(pve.guest("db").config.ipconfig0).toBe("ip=192.0.2.100/24,gw=192.0.2.1");
  });

  it("gives one default route, the first interface's", async () => {
    const { pve, cluster } = await lab();
    const networks = [
      { ...BRIDGE, pool: "lan" },
      { network: "vmbr1", address: "198.51.100.7/24", gateway: "198.51.100.1" },
    ];
    expect((await cluster.apply(one({ networks }))).warnings).toEqual([
      expect.stringMatching(/198.51.100.1 is not set/),
    ]);
    expect(pve.guest("db").config).toMatchObject({
      ipconfig0: "ip=192.0.2.100/24,gw=192.0.2.1",
      ipconfig1: "ip=198.51.100.7/24",
    });
  });

  it("is warned of where Proxmox cannot make it take effect", async () => {
    const { pve, cluster } = await lab();
    pve.addTemplate({
      vmid: 9002,
      name: "custom",
      config: { cicustom: "user=nfs:snippets/u.yaml,network=nfs:snippets/n.yaml" },
    });
    pve.addGuest({ vmid: 101, name: "nas" });
    await cluster.apply({ name: "shop", vms: [{ name: "nas", adopt: true }] });
    const expectations: [Partial<VmSpec>, RegExp][] = [
      [{ image: "custom", cloudInit: { sshKeys: [SSH_KEY] } }, /sshKeys do not reach db/],
      [{ image: "custom", networks: [{ ...BRIDGE, pool: "lan" }] }, /addresses and name servers do not reach db/],
      [{ networks: [{ ...BRIDGE, address: "203.0.113.7/32", gateway: "198.51.100.1" }] }, /outside the subnet/],
      [{ networks: [{ ...BRIDGE, pool: "lan" }, { network: "vmbr1" }] }, /second default route/],
      [{ name: "nas", image: null, cloudInit: { sshKeys: [SSH_KEY] } }, /first cloud-init drive/],
    ];
    for (const [spec, warning] of expectations) {
      expect((await cluster.plan(one(spec))).warnings).toContainEqual(expect.stringMatching(warning));
    }
  });
});

describe("a clone", () => {
  it("is linked by default only if every volume is a base image on shared storage", async () => {
    const { pve, reach } = await withTemplate({ efidisk0: "local-lvm:1", bios: "ovmf" });
    pve.addGuest({ vmid: 9002, name: "flagged", running: false }).config.template = "1";
    const vms = ["debian-12", "flagged"].map((image) => ({ name: `of-${image}`, image, placement: { host: "pve2" } }));
    expect(await reach({ name: "shop", vms })).toMatchObject([{ host: "pve2" }, { host: "pve2" }]);
    expect(pve.requests.filter(({ path }) => path.endsWith("/clone")).map(({ params }) => params.full)).toEqual([
      "1",
      "1",
    ]);
  });

  it("goes only to nodes that have its template's local snippet, or is warned of if those cannot be listed", async () => {
    const { pve, cluster } = await withTemplate({ cicustom: "vendor=local:snippets/agent.yaml" });
    const fleet = { name: "web", groups: [{ ...group(3).groups![0]!, spread: "prefer" as const }] };
    expect((await cluster.plan(fleet)).warnings).toContainEqual(
      expect.stringMatching(/snippet local:snippets\/agent.yaml/),
    );
    for (const node of ["pve1", "pve3"]) pve.cluster.node(node).files = ["local:snippets/agent.yaml"];
    expect(new Set((await cluster.plan(fleet)).steps.map(({ host }) => host))).toEqual(new Set(["pve1", "pve3"]));
  });
});
