import { expect, test } from "vitest";
import { addressingIn } from "../../../src/drivers/libvirt/discovery/seed-addresses.js";

const MAC = "52:54:00:12:34:56";
const read = (config: string, isOnlyNic = false) => addressingIn(new Map([["network-config", config]]), MAC, isOnlyNic);

test("version 2 gives both families, also with a byte order mark, CRLF and a MAC that looks like a number", () => {
  const config = `\ufeffnetwork:
  version: 2
  ethernets:
    other: { match: { macaddress: "52:54:00:00:00:01" }, addresses: [192.0.2.9/24] }
    lan:
      match:
        macaddress: ${MAC}
      addresses: ["2001:db8::5/64", 192.0.2.5/24]
      gateway6: "2001:db8::1"
      routes: [{ to: 198.51.100.0/24, via: 192.0.2.2 }, { to: default, via: 192.0.2.1 }]
`.replaceAll("\n", "\r\n");
  expect(read(config)).toEqual({
    address: "192.0.2.5/24",
    gateway: "192.0.2.1",
    ipv6: { address: "2001:db8::5/64", gateway: "2001:db8::1" },
  });
});

test("version 1 may give a netmask", () => {
  const subnet = "{ type: static, address: 192.0.2.5, netmask: 255.255.255.128, gateway: 192.0.2.1 }";
  const config = `{ version: 1, config: [{ type: physical, mac_address: "${MAC}", subnets: [${subnet}] }] }`;
  expect(read(config)).toEqual({ address: "192.0.2.5/25", gateway: "192.0.2.1" });
});

test("an entry without a MAC counts only for a guest's one interface", () => {
  const config = "ethernets: { eth0: { addresses: [192.0.2.5/24] } }";
  expect([read(config, true), read(config, false)]).toEqual([{ address: "192.0.2.5/24" }, {}]);
});

test.each(["", "config: disabled", "{{", "ethernets: { eth0: { dhcp4: true } }", "ethernets: *none"])(
  "%j gives no address",
  (config) => expect(read(config, true)).toEqual({}),
);
