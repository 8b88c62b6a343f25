import { describe, expect, it } from "vitest";
import { DEBIAN, LAN, SMALL, startProject } from "./project.js";

const PUBLIC = { id: "n2", name: "Public-Net", project_id: "provider", shared: true, "router:external": true };

describe("an image", () => {
  it.each(["ubuntu:22.04", "web-2025-06-01T10:30:00Z", "in:a,b"])("is found by the name %s", async (name) => {
    const { plan } = await startProject({ images: [{ ...DEBIAN, name }] });
    expect((await plan({ image: name })).steps).toMatchObject([{ action: "create" }]);
  });

  it("of another project does not make a name ambiguous to an administrator", async () => {
    const theirs = { ...DEBIAN, id: "i2", owner: "p2", visibility: "private" };
    const { plan } = await startProject({ role: "admin", images: [{ ...DEBIAN, visibility: "public" }, theirs] });
    expect((await plan()).steps).toHaveLength(1);
  });
});

describe("a network that is left out", () => {
  it("is the only one, even if that is shared and external", async () => {
    expect((await (await startProject({ networks: [PUBLIC] })).plan()).steps).toHaveLength(1);
  });

  it("is never an external one that is not shared, and is named among several", async () => {
    const closed = await startProject({ networks: [{ ...PUBLIC, shared: false }] });
    await expect(closed.plan()).rejects.toThrow("The project has: none");
    const several = await startProject({ networks: [PUBLIC, LAN, { ...LAN, id: "n3", name: "back" }] });
    await expect(several.plan()).rejects.toThrow("The project has: Public-Net, lan, back");
  });

  it("is the administrator's own, as is one that is named", async () => {
    const { plan } = await startProject({ role: "admin", networks: [{ ...LAN, id: "n9", project_id: "p2" }, LAN] });
    for (const vm of [{}, { networks: [{ network: "lan" }] }]) expect((await plan(vm)).steps).toHaveLength(1);
  });
});

describe("a new server's plan", () => {
  const subnet = { id: "a", network_id: "n1", cidr: "192.0.2.0/24", gateway_ip: "192.0.2.1" };

  it("warns only a member of a flavor with no disk, unless it boots from a volume", async () => {
    const flavors = [{ ...SMALL, disk: 0 }];
    const [member, admin] = [await startProject({ flavors }), await startProject({ flavors, role: "admin" })];
    expect((await member.plan({ flavor: "small" })).warnings).toEqual([expect.stringContaining("bootFromVolume")]);
    const driverOptions = { openstack: { bootFromVolume: true } };
    expect((await member.plan({ flavor: "small", rootDisk: "5GiB", driverOptions })).warnings).toEqual([]);
    expect((await admin.plan({ flavor: "small" })).warnings).toEqual([]);
  });

  it("warns of two default routes, a network without DHCP, and an address on another project's network", async () => {
    const other = { id: "b", network_id: "n2", cidr: "203.0.113.0/24", gateway_ip: "203.0.113.1", enable_dhcp: false };
    const { plan } = await startProject({ networks: [LAN, PUBLIC], subnets: [subnet, other] });
    expect((await plan({ networks: [{ network: "lan" }] })).warnings).toEqual([]);
    const { warnings } = await plan({
      networks: [{ network: "lan" }, { network: "Public-Net", address: "203.0.113.5/24" }],
    });
    expect(warnings).toEqual(
      [/configDrive/, /default route/, /belongs to another project/].map((it) => expect.stringMatching(it)),
    );
  });

  it("refuses a gateway outside the subnet, and a static address where the subnet derives them", async () => {
    const slaac = { id: "c", network_id: "n1", cidr: "2001:db8::/64", ipv6_address_mode: "slaac" };
    const { plan } = await startProject({ subnets: [subnet, slaac] });
    const nic = {
      network: "lan",
      address: "192.0.2.5/24",
      gateway: "198.51.100.1",
      ipv6: { address: "2001:db8::5/64" },
    };
    await expect(plan({ networks: [nic] })).rejects.toThrow(/gateway.*This differs.*ipv6\.address.*SLAAC/s);
  });

  it("says that user data for another program goes without the declared keys", async () => {
    const { warnings } = await (await startProject()).plan({ cloudInit: { user: "ops", userData: '{"ignition":{}}' } });
    expect(warnings).toEqual([expect.stringContaining("is not cloud-init's")]);
  });

  it("refuses failover for what would die with the host", async () => {
    const { plan } = await startProject({ flavors: [{ ...SMALL, "OS-FLV-EXT-DATA:ephemeral": 5 }] });
    await expect(plan({ failover: true })).rejects.toThrow("bootFromVolume");
    const driverOptions = { openstack: { bootFromVolume: true } };
    await expect(plan({ failover: true, rootDisk: "5GiB", driverOptions })).rejects.toThrow("ephemeral disk");
  });
});
