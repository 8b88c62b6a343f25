import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { seedFiles } from "../../../src/drivers/libvirt/seed/files.js";
import { writeSeed } from "../../../src/drivers/libvirt/seed/iso.js";
import { unwrap, wrapIso } from "../../../src/drivers/libvirt/seed/qcow2.js";
import { renderUserData } from "../../../src/drivers/shared/cloud-config.js";
import { run } from "../../lab/install.js";
import { cloudInit, cloudInitPython, installCloudInit } from "../../lab/libvirt/cloud-init.js";
import { temporaryFolder } from "./harness.js";

beforeAll(installCloudInit);

const KEY = 'ssh-ed25519 AAAA it\'s "mine": #<&> $(x)\nruncmd: [reboot] \u0085 😀';

async function saved(text: string | Buffer | undefined): Promise<string> {
  const file = join(await temporaryFolder(), "file");
  await writeFile(file, text ?? "");
  return file;
}

// Splits user data and merges its cloud-config parts with cloud-init's own code, as a boot would.
const READ_USER_DATA = `
import json, sys
from cloudinit import handlers, helpers, user_data
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
paths = helpers.Paths({})
merger, scripts = CloudConfigPartHandler(paths), []
def take(_, name, payload, headers):
    if headers["Content-Type"] == "text/cloud-config": merger.handle_part(None, "text/cloud-config", name, payload, None, headers)
    else: scripts.append([headers["Content-Type"], payload])
handlers.walk(user_data.UserDataProcessor(paths).process(open(sys.argv[1], "rb").read()), take, None)
print(json.dumps({"config": merger.cloud_buf, "scripts": scripts}))`;

const asBooted = async (userData: string | undefined): Promise<unknown> =>
  JSON.parse(await cloudInitPython(["-c", READ_USER_DATA, await saved(userData)]));

test("cloud-init's schema accepts the user data, and would refuse a wrong one", async () => {
  const all = {
    hostname: "db.example.com",
    user: "no",
    sshKeys: [KEY],
    dns: ["192.0.2.53"],
    searchDomains: ["example.com"],
  };
  const empty = seedFiles({ instanceId: "i", hostname: "db", cloudInit: undefined, nics: undefined }).get("user-data");
  for (const text of [renderUserData(all), empty]) {
    expect(await cloudInit("schema", "--config-file", await saved(text))).toContain("Valid cloud-config");
  }
  await expect(
    cloudInit("schema", "--config-file", await saved("#cloud-config\nssh_authorized_keys: 7\n")),
  ).rejects.toThrow(/schema errors/);
});

test("cloud-init reads keys as text, and joins them with raw user data of each kind", async () => {
  const fields = { user: "ops", sshKeys: [KEY] };
  const config = { user: { name: "ops" }, ssh_authorized_keys: [KEY] };
  const raw = "#cloud-config\nssh_authorized_keys: [other]\npackages: [é]\n";
  expect(await asBooted(renderUserData({ ...fields, userData: raw }))).toEqual({
    config: { ...config, ssh_authorized_keys: ["other", KEY], packages: ["é"] },
    scripts: [],
  });

  const script = "#!/bin/sh\necho é\n";
  const archive = renderUserData({ hostname: "db", userData: script });
  expect(await asBooted(renderUserData({ ...fields, userData: archive }))).toEqual({
    config: { ...config, hostname: "db" },
    scripts: [["text/x-shellscript", script]],
  });
});

// The accounts that cloud-init makes on an image whose default user is "debian".
const READ_USERS = `
import json, sys, types
from cloudinit.distros import ug_util
image = types.SimpleNamespace(get_default_user=lambda: {"name": "debian"})
users, _ = ug_util.normalize_users_groups({"users": ["default"], **json.loads(sys.argv[1])}, image)
print(json.dumps({"all": sorted(users), "withKeys": ug_util.extract_default(users)[0]}))`;

const USERS = "#cloud-config\nusers: [{name: app}]\n";

test.each([
  ["a users list", { userData: USERS }, "debian"],
  ["a users list in an archive", { userData: renderUserData({ hostname: "db", userData: USERS }) }, "debian"],
  ["a users list and a user", { userData: USERS, user: "ops" }, "ops"],
])("beside %s, the keys reach an account", async (_, fields, account) => {
  const { config } = (await asBooted(renderUserData({ ...fields, sshKeys: [KEY] }))) as { config: object };
  expect(config).toMatchObject({ ssh_authorized_keys: [KEY] });
  expect(JSON.parse(await cloudInitPython(["-c", READ_USERS, JSON.stringify(config)]))).toEqual({
    all: ["app", account],
    withKeys: account,
  });
});

test("cloud-init turns the network configuration into the declared interfaces", async () => {
  const nics = [
    {
      network: "a",
      mac: "52:54:00:12:34:56",
      address: "192.0.2.7",
      prefixLength: 24,
      gateway: "192.0.2.1",
      dns: ["192.0.2.53"],
      mtu: 1400,
    },
    { network: "b", mac: "52:54:00:00:00:02" },
    { network: "c", mac: "52:54:00:00:00:03", address: "2001:db8::7", prefixLength: 64, gateway: "2001:db8::1" },
  ];
  const files = seedFiles({ instanceId: "i", hostname: "db", cloudInit: { searchDomains: ["example.com"] }, nics });
  const [input, folder] = [await saved(files.get("network-config")), await temporaryFolder()];
  await cloudInit("devel", "net-convert", "-p", input, "-k", "yaml", "-d", folder, "-D", "debian", "-O", "networkd");
  const unit = (name: string): Promise<string> =>
    readFile(join(folder, `etc/systemd/network/10-cloud-init-${name}.network`), "utf8");
  const lines = [
    "MACAddress=52:54:00:12:34:56",
    "Address=192.0.2.7/24",
    "Gateway=192.0.2.1",
    "DNS=192.0.2.53",
    "Domains=example.com",
    "MTUBytes=1400",
  ];
  expect((await unit("eth0")).split("\n")).toEqual(expect.arrayContaining(lines));
  expect(await unit("eth1")).toContain("DHCP=ipv4");
  expect(await unit("eth2")).toMatch(/Address=2001:db8::7\/64.*Gateway=2001:db8::1/s);
});

test("other programs read the seed's label and files", async () => {
  const files = seedFiles({ instanceId: "i", hostname: "db", cloudInit: { userData: "é".repeat(5000) }, nics: [] });
  const image = await saved(wrapIso(writeSeed(files)));
  await run("qemu-img", ["convert", "-f", "qcow2", "-O", "raw", image, `${image}.raw`]);
  expect(writeSeed(files).equals(await readFile(`${image}.raw`))).toBe(true);
  await run("qemu-img", ["convert", "-f", "qcow2", "-O", "qcow2", image, `${image}.copy`]);
  expect(unwrap(await readFile(`${image}.copy`), 2 ** 25).equals(writeSeed(files))).toBe(true);
  expect((await run("/usr/sbin/blkid", ["-p", `${image}.raw`])).stdout).toMatch(/LABEL="cidata".*TYPE="iso9660"/);
  for (const [name, text] of files)
    expect((await run("isoinfo", ["-J", "-i", image, "-x", `/${name}`])).stdout).toBe(text);
});
