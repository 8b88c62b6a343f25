import { type Command, Option } from "commander";
import { printable } from "drover";
import type { App } from "../app.js";
import { refuse } from "../failure.js";
import { subcommand } from "../flags.js";
import { createYamlFile } from "../new-file.js";

const listOf = (items: readonly string[]): string => items.map((it) => `\n        - ${JSON.stringify(it)}`).join("");

const DRIVERS = {
  libvirt(hosts: readonly string[]): string {
    const uris = hosts.map((host) => (host.includes("://") ? host : `qemu+ssh://${host}/system`));
    return `      # Drover logs in as ssh does, with your ~/.ssh/config, keys and known_hosts.
      hosts:${listOf(uris.length > 0 ? uris : ["qemu:///system"])}
      # The storage pool for images and disks.
      # pool: default`;
  },
  proxmox(hosts: readonly string[]): string {
    if (hosts.length === 0) refuse("Name at least one node: drover init --driver proxmox NODE...");
    return `      # This driver needs the package proxmox-api. The nodes are tried in order.
      endpoints:${listOf(hosts)}
      # An API token, as user@realm!name=secret.
      token: { env: PROXMOX_TOKEN }
      # A copy of /etc/pve/pve-root-ca.pem, unless the system trusts the nodes' certificates.
      # ca: { file: pve-root-ca.pem }`;
  },
  openstack([cloud, second]: readonly string[]): string {
    if (second !== undefined) refuse("Name at most one entry of clouds.yaml: drover init --driver openstack CLOUD");
    return `      # An entry of clouds.yaml. Without it, the OS_* variables decide.
      ${cloud === undefined ? "# cloud: NAME" : `cloud: ${JSON.stringify(cloud)}`}`;
  },
};

type DriverType = keyof typeof DRIVERS;

const configFor = (type: DriverType, hosts: readonly string[]): string => `\
# Paths are relative to this file. For a secret, write { env: NAME } or { file: PATH } in place of the text.
cluster:
  drivers:
    - type: ${type}
${DRIVERS[type](hosts)}

  # Holds locks, addresses and the history. Everyone who works on this cluster must share
  # one store, so a team or a pipeline needs the type s3 or postgres.
  store: { type: file, path: .drover }

  # Addresses for the VMs whose networks name a pool.
  # pools:
  #   lan: { cidr: 192.0.2.0/24, gateway: 192.0.2.1, range: [192.0.2.100, 192.0.2.199] }

# One entry for each fleet: a file, or a folder of files. drover import writes the first that is missing.
fleets:
  - fleet.yaml
`;

export function addInit(program: Command, app: App): void {
  const examples = [
    "init root@hv1 root@hv2 root@hv3",
    "init --driver proxmox pve1 pve2",
    "init --driver openstack prod",
  ];
  subcommand(program, "init", "Write a commented configuration", ...examples)
    .argument("[hosts...]", "SSH destinations or libvirt URIs, Proxmox nodes, or an entry of clouds.yaml")
    .addOption(new Option("--driver <type>", "the platform").choices(Object.keys(DRIVERS)).default("libvirt"))
    .action(async (hosts: string[], { driver }: { driver: DriverType }) => {
      const file = app.configFile;
      await createYamlFile(file, "config", configFor(driver, hosts));
      const text = `Wrote ${file}. Next, run drover import to describe the VMs that you have, or write fleet.yaml.`;
      app.reply = { data: { file }, text: printable(text) };
    });
}
