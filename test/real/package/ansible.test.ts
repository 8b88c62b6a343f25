import { toAnsibleInventory } from "drover";
import { expect, it } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { vm } from "../../embed/sample-vm.js";
import { output } from "./installs.js";

const VMS = [
  vm("web-1", { group: "web-tier", address: "192.0.2.1", addresses: ["192.0.2.1"], tags: ["blue.green"] }),
  vm("web-2", { group: "web-tier", host: "hv-2", address: "2001:db8::2", tags: ["{{ 6 * 7 }}"] }),
  vm("db", { host: null, state: "stopped", tags: ["本番", "pre-prod"] }),
  vm("db", { fleet: "blog", tags: ["開発", "pre.prod"] }),
  vm("node[1:3]:22"),
];

/** Runs one of Ansible's programs on the VMs, with every warning about the inventory made an error. */
function ansible(program: string, args: string[]): Promise<string> {
  const folder = folderWith({ "inventory.json": JSON.stringify(toAnsibleInventory(VMS)) });
  const env = { HOME: folder, LC_ALL: "C.UTF-8", ANSIBLE_INVENTORY_UNPARSED_FAILED: "1" };
  return output(
    folder,
    "sh",
    ["-c", '"$@" </dev/null 2>&1 | cat', "sh", program, "-i", "inventory.json", ...args],
    env,
  );
}

it("is read by ansible-inventory without a warning, with one host for each VM", async () => {
  const { _meta, ...groups } = JSON.parse(await ansible("/usr/bin/ansible-inventory", ["--list"]));
  expect(Object.keys(_meta.hostvars).sort()).toEqual(["db.blog", "db.shop", "node_1_3__22", "web-1", "web-2"]);
  expect(_meta.hostvars["web-1"]).toMatchObject({ ansible_host: "192.0.2.1", drover_key: "web-1", drover_cpus: 2 });
  expect(_meta.hostvars["db.shop"]).not.toHaveProperty("ansible_host");
  expect(groups).toMatchObject({
    fleet_blog: { hosts: ["db.blog"] },
    group_web_tier: { hosts: ["web-1", "web-2"] },
    host_hv_2: { hosts: ["web-2"] },
    state_stopped: { hosts: ["db.shop"] },
    tag_本番: { hosts: ["db.shop"] },
    tag_pre_2e_prod: { hosts: ["db.blog"] },
    tag_blue_green: { hosts: ["web-1"] },
  });
});

it("keeps Ansible from running a tag as a template", async () => {
  const args = ["web-2", "--connection", "local", "-m", "debug", "-a", "msg={{drover_tags[0]}}"];
  expect(await ansible("/usr/bin/ansible", args)).toContain('"msg": "{{ 6 * 7 }}"');
});
