import fc from "fast-check";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { hostnameFor, seedFiles } from "../../../src/drivers/libvirt/seed/files.js";
import { isSeed, readSeed, writeSeed } from "../../../src/drivers/libvirt/seed/iso.js";
import { renderUserData } from "../../../src/drivers/shared/cloud-config.js";

const SEEDED = { seed: 9660, numRuns: 100 };
const anyText = fc.string({ unit: "binary", minLength: 1 });
const NOTHING = { instanceId: "i-2", hostname: "db", cloudInit: undefined, nics: undefined };

test("any user and key stay text in the user data, which is plain ASCII", () => {
  const property = fc.property(anyText, anyText, (user, key) => {
    const text = renderUserData({ user, sshKeys: [key] }) ?? "";
    expect(text).toMatch(/^#cloud-config\n[\n -~]*$/);
    expect(parse(text, { version: "1.1" })).toEqual({ user: { name: user }, ssh_authorized_keys: [key] });
  });
  fc.assert(property, SEEDED);
});

test("raw user data alone is passed unchanged, and nothing gives nothing", () => {
  expect(renderUserData({ userData: '{"ignition": {}}', sshKeys: [] })).toBe('{"ignition": {}}');
  expect(renderUserData({})).toBeUndefined();
});

test("a seed gives back its files, and a damaged one does not throw", () => {
  const property = fc.property(anyText, fc.uint8Array({ maxLength: 300 }), (text, damage) => {
    const files = seedFiles({ ...NOTHING, cloudInit: { userData: text } });
    const image = writeSeed(files);
    expect([new Map([...readSeed(image)].map(([name, bytes]) => [name, `${bytes}`])), isSeed(image)]).toEqual([
      files,
      true,
    ]);
    image.set(damage, 24 * 2048);
    expect(readSeed(image).size).toBeLessThan(64);
  });
  fc.assert(property, SEEDED);
  expect(isSeed(Buffer.alloc(40_000))).toBe(false);
});

test("a new seed keeps the earlier files for what is no longer declared", () => {
  const earlier = new Map(
    Object.entries({ "user-data": "old users", "network-config": "old network", "meta-data": "old" }),
  );
  const files = seedFiles({ ...NOTHING, nics: [] }, earlier);
  expect([files.get("user-data"), parse(files.get("network-config") ?? "")]).toEqual([
    "old users",
    { version: 2, ethernets: {} },
  ]);
  expect(seedFiles({ ...NOTHING, cloudInit: { userData: "new" } }, earlier).get("network-config")).toBe("old network");
});

test.each([
  ["web1.example.com", "web1.example.com"],
  ["web_1", "web-1"],
  ["xn--bcher-kva", "xn--bcher-kva"],
  ["$(é)", "vm"],
])("the VM %s gets the host name %s", (name, hostname) => expect(hostnameFor(name)).toBe(hostname));

const ethernetsOf = (nics: object[], cloudInit = {}) => {
  const wanted = nics.map((nic) => ({ network: "br0", mac: "52:54:00:00:00:01", ...nic }));
  const { ethernets } = parse(`${seedFiles({ ...NOTHING, cloudInit, nics: wanted }).get("network-config")}`);
  return Object.keys(ethernets).map((name) => ethernets[name]);
};
const FIXED = { address: "192.0.2.5", prefixLength: 24, gateway: "192.0.2.1" };

test("only a gateway outside the subnet is on-link, in both families", () => {
  const ipv6 = { address: "2001:db8::7", prefixLength: 64, gateway: "2001:db8:1::1" };
  const [near, far] = ethernetsOf([
    { ...FIXED, ipv6 },
    { ...FIXED, prefixLength: 32 },
  ]);
  expect(near.addresses).toEqual(["192.0.2.5/24", "2001:db8::7/64"]);
  expect([...near.routes, ...far.routes].map((route) => route["on-link"])).toEqual([undefined, true, true]);
});

test.each([[[FIXED, FIXED]], [[FIXED, {}]], [[{}, FIXED]], [[{}, {}]]])(
  "the first of %j has the best default route",
  (nics) => {
    const [first, second] = ethernetsOf(nics).map(
      (it) => it.routes?.[0].metric ?? it["dhcp4-overrides"]["route-metric"],
    );
    expect(first).toBeLessThan(second);
  },
);

test("search domains stand only beside name servers, where there are any", () => {
  const ethernets = ethernetsOf([{}, { ...FIXED, dns: ["192.0.2.53"] }], { searchDomains: ["example.com"] });
  expect(ethernets.map((it) => it.nameservers?.search)).toEqual([undefined, ["example.com"]]);
});

test("beside user data that is not cloud-init's, the keys go in the meta-data", () => {
  const files = seedFiles({ ...NOTHING, cloudInit: { userData: "packages: [git]", sshKeys: ["ssh-ed25519 AAAA"] } });
  expect([files.get("user-data"), parse(`${files.get("meta-data")}`)["public-keys"]]).toEqual([
    "packages: [git]",
    ["ssh-ed25519 AAAA"],
  ]);
});
