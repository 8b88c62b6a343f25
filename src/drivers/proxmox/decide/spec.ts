import type { Problem } from "../../../base/errors.js";
import type { DesiredVm } from "../../../model/desired.js";
import { MARK_OPENING } from "../read/description.js";
import { readVmid } from "../read/observe.js";
import { objectionTo, type ProxmoxVmOptions } from "./vm-options.js";

export const OPTIONS_PATH = "driverOptions.proxmox";
export const MOST_DATA_DISKS = 30;

const LABEL = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/i;
const SSH_KEY = /^[^\r\n]*\b(ssh|ecdsa|sk)-\S+ \S[^\r\n]*\s*$/;

const NO_USER_DATA =
  "Proxmox's API cannot upload user data. Put it in a file on a shared storage that holds snippets, and name that " +
  `file in ${OPTIONS_PATH}.snippets.user (or .vendor, to keep \`user\` and \`sshKeys\`).`;

/** All that Proxmox cannot do with a spec, as far as it shows without asking the cluster. */
export function specProblems(vm: DesiredVm, { config = {}, snippets = {} }: ProxmoxVmOptions): Problem[] {
  const { cloudInit = {}, networks = [], name } = vm;
  const problems: Problem[] = [];
  const refuse = (isFaulty: unknown, path: string, message: string): void => {
    if (isFaulty) problems.push({ path, message });
  };

  const isDnsName = name.split(".").every((label) => LABEL.test(label));
  refuse(
    !isDnsName,
    "name",
    "Proxmox needs a DNS name: letters, digits and inner hyphens, in parts joined by dots. No underscores.",
  );
  refuse(vm.id !== undefined && !readVmid(vm.id), "id", "A VMID is a whole number from 100 to 999999999.");
  refuse(vm.flavor !== undefined, "flavor", "Proxmox has no flavors. Give `cpus` and `memory`.");
  refuse(vm.placement.zone !== undefined, "placement.zone", "Proxmox has no zones. Use `placement.labels`.");
  refuse(vm.memoryMiB !== undefined && vm.memoryMiB < 16, "memory", "Proxmox needs at least 16MiB.");
  refuse(
    vm.cpuModel !== undefined && !/^[\w.-]+$/.test(vm.cpuModel),
    "cpuModel",
    'Give a model alone, such as "host".',
  );
  refuse(vm.cpuModel !== undefined && "cpu" in config, "cpuModel", "Give this or the raw key `cpu`, not both.");
  refuse(
    vm.description?.includes(MARK_OPENING),
    "description",
    `It must not contain "${MARK_OPENING}", which opens Drover's mark.`,
  );
  refuse(
    (vm.disks?.length ?? 0) > MOST_DATA_DISKS,
    "disks",
    `A Proxmox VM has room for ${MOST_DATA_DISKS} data disks.`,
  );
  if ("sockets" in config) {
    const divides = vm.cpus !== undefined && vm.cpus % Number(config.sockets) === 0;
    refuse(!divides, "cpus", "With the raw key `sockets`, declare `cpus` as a multiple of it.");
  }
  for (const tag of vm.tags ?? []) {
    refuse(
      !/^\w[\w+.-]*$/.test(tag),
      "tags",
      `${JSON.stringify(tag)} is no Proxmox tag. Use letters, digits and "_+.-".`,
    );
  }
  for (const [index, { network, mtu = 1, address, prefixLength }] of networks.entries()) {
    refuse(!/^[\w.-]+$/.test(network), `networks[${index}].network`, "This is not the name of a bridge or VNet.");
    refuse(mtu > 65_520, `networks[${index}].mtu`, "The limit is 65520.");
    refuse(
      address && prefixLength === undefined,
      `networks[${index}].address`,
      'Give the prefix too, as in "192.0.2.5/24".',
    );
  }

  const isOtherName = cloudInit.hostname !== undefined && ![name, name.split(".")[0]].includes(cloudInit.hostname);
  refuse(
    isOtherName,
    "cloudInit.hostname",
    "Proxmox gives the guest the VM's name. Remove this, or set it in a user snippet.",
  );
  refuse(cloudInit.userData !== undefined, "cloudInit.userData", NO_USER_DATA);
  for (const [index, key] of cloudInit.sshKeys?.entries() ?? []) {
    refuse(!SSH_KEY.test(key), `cloudInit.sshKeys[${index}]`, 'Expected one public key, as in "ssh-ed25519 AAAA…".');
  }
  const hasLogin = cloudInit.user !== undefined || cloudInit.sshKeys?.length;
  const hasAddressing =
    cloudInit.dns || cloudInit.searchDomains || networks.some((nic) => nic.pool || nic.address || nic.ipv6 || nic.dns);
  refuse(
    snippets.user && hasLogin,
    `${OPTIONS_PATH}.snippets.user`,
    "It would replace `cloudInit.user` and `sshKeys`. Move those into it, or use `vendor`.",
  );
  refuse(
    snippets.network && hasAddressing,
    `${OPTIONS_PATH}.snippets.network`,
    "It would replace the declared addresses and name servers. Give one or the other.",
  );

  for (const [key, value] of Object.entries(config)) {
    const objection = objectionTo(key, value);
    if (objection) problems.push({ path: `${OPTIONS_PATH}.config.${key}`, message: objection });
  }
  return problems;
}
