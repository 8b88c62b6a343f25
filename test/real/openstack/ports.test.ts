import type { NetworkSpec } from "drover";
import { expect, it } from "vitest";
import { cloud, connect, connectByProxy, failureOf, reach, single } from "./harness.js";

const on = (nic: NetworkSpec) => single({ networks: [nic] });
const addresses = async (): Promise<string[]> =>
  (await cloud.ports()).flatMap(({ fixed_ips }) => fixed_ips.map(({ ip_address }) => ip_address)).sort();
const editPort = async (port: object) =>
  cloud.call("network", "PUT", `/v2.0/ports/${(await cloud.ports())[0]?.id}`, { port });

it("sets, changes and withdraws an IPv6 address, and leaves a port's other addresses alone", async () => {
  const cluster = connect();
  const ipv6 = { address: "2001:db8::5/64", gateway: "2001:db8::1" };
  const { vm } = await reach(cluster, on({ network: "lab-dual", ipv6 }));
  expect(await addresses()).toEqual([expect.stringMatching(/^10\.66\./), "2001:db8::5"]);
  expect(vm.addresses).toEqual(await addresses());

  await reach(cluster, on({ network: "lab-dual", address: "10.66.0.250/24", ipv6: { address: "2001:db8::6/64" } }));
  expect(await addresses()).toEqual(["10.66.0.250", "2001:db8::6"]);
  const all = [...(await addresses()), "10.66.0.251", "2001:db8::99"];
  await editPort({ fixed_ips: all.map((ip_address) => ({ ip_address })) });
  await reach(cluster, on({ network: "lab-dual", address: "10.66.0.252/24" }));
  expect(await addresses()).toEqual(["10.66.0.251", "10.66.0.252", "2001:db8::99"]);
});

it("keeps the MAC and the port's settings where it can, and says what the guest will miss", async () => {
  const { cluster, proxy } = await connectByProxy();
  const { vm } = await reach(cluster, on({ network: "lab-net", address: "192.0.2.10/24" }));
  await expect(cluster.plan(on({ network: "lab-net", address: "192.0.2.1/24" }))).rejects.toThrow("has this address");
  await editPort({ security_groups: [], allowed_address_pairs: [{ ip_address: "192.0.2.200" }] });

  const mac = "fa:16:3e:00:00:77";
  const remade = await reach(cluster, on({ network: "lab-net", address: "192.0.2.10/24", mac }));
  expect(remade.warnings).toEqual([expect.stringContaining("updates.network.when")]);
  expect(await cloud.ports()).toMatchObject([
    {
      ...{ device_id: vm.id, mac_address: mac, security_groups: [], fixed_ips: [{ ip_address: "192.0.2.10" }] },
      allowed_address_pairs: [{ ip_address: "192.0.2.200", mac_address: mac }],
    },
  ]);

  const refusal = () =>
    Response.json({ NeutronError: { type: "PolicyNotAuthorized", message: "No" } }, { status: 403 });
  proxy.interfere = async ({ line }, forward) => (line.startsWith("PUT network/v2.0/ports") ? refusal() : forward());
  await failureOf(cluster.apply(on({ network: "lab-net", address: "192.0.2.11/24", mac })));
  expect((await cloud.server(vm.id)).status).toBe("ACTIVE");
  proxy.interfere = undefined;

  const moved = await reach(cluster, on({ network: "lab-back" }));
  expect(moved.warnings).toEqual([expect.stringContaining("gives up 192.0.2.10, the allowed address 192.0.2.200")]);
  expect(await cloud.ports()).toMatchObject([{ device_id: vm.id, mac_address: mac, security_groups: [] }]);
  expect(await addresses()).toEqual([expect.stringMatching(/^198\.51\.100\./)]);
});
