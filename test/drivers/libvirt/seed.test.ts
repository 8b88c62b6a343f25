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
    expect([readSeed(image), isSeed(image)]).toEqual([files, true]);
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
