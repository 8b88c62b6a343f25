import { expect, onTestFinished, test } from "vitest";
import { applyOne, cleanUpAfterEach, eventually, expectNoChanges, lab, openCluster, single } from "./harness.js";

cleanUpAfterEach();

// The mode "open" needs no firewall, and the host's namespace has no route beyond the lab.
const NETWORK = `<network><name>leased</name><forward mode='open'/><bridge name='virbr9' stp='off'/><dns enable='no'/>
  <ip address='10.214.0.1' prefix='24'><dhcp><range start='10.214.0.50' end='10.214.0.60'/></dhcp></ip></network>`;

test("DHCP addresses come from a lease on a libvirt network, and from the guest agent on a bridge", async () => {
  await lab.virsh("host1", ["net-create", "/dev/stdin"], NETWORK);
  onTestFinished(async () => void (await lab.virsh("host1", ["net-destroy", "leased"])));
  const cloudInit = { userData: "#!/bin/sh\n# lab-agent\n" };
  const vms = [
    { name: "a", networks: [{ network: "leased" }] },
    { name: "b", networks: [{ network: "virbr9" }], cloudInit, placement: { host: "host1" } },
  ];
  const fleet = { ...single(), vms: vms.map((vm) => ({ ...vm, waitForAddress: "3m" })) };
  const cluster = openCluster();
  const result = await cluster.apply(fleet);

  const leases = await lab.virsh("host1", ["net-dhcp-leases", "leased"]);
  for (const { macs, addresses } of result.vms) {
    expect(addresses).toEqual([new RegExp(`${macs[0]}\\s+ipv4\\s+([\\d.]+)`).exec(leases)?.[1]]);
  }
  await expectNoChanges(cluster, fleet);
  await eventually(async () => expect(await cluster.vms()).toEqual(result.vms));
});

test("without an agent or a lease, the wait for an address ends at its deadline and says what was seen", async () => {
  const cluster = openCluster();
  const networks = [{ network: "br0" }];
  await expect(cluster.apply(single({ networks, waitForAddress: "2s" }))).rejects.toThrow(
    /no guest agent is running, and libvirt sees no leases on a bridge/,
  );
  expect(await applyOne(cluster, single({ networks }))).toMatchObject({ state: "running", address: null });
});
