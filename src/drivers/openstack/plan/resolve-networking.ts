import ipaddr from "ipaddr.js";
import { printable } from "../../../base/text.js";
import type { DesiredNic, DesiredVm } from "../../../model/desired.js";
import { listFloatingIps, NETWORKS, SECURITY_GROUPS, SUBNETS } from "../api/collections.js";
import type { Network } from "../api/wire.js";
import type { Call } from "../connection.js";
import type { Guest } from "../read/found.js";
import { listOnce, pick, search } from "./look-up.js";
import { OPTIONS_PATH, type Refuse, type Resolved, type VmOptions } from "./resolved.js";

export interface Subject {
  vm: DesiredVm;
  options: VmOptions;
  guest: Guest | undefined;
  refuse: Refuse;
}

function contains(cidr: string, address: string): boolean {
  const [range, parsed] = [ipaddr.parseCIDR(cidr), ipaddr.parse(address)];
  return parsed.kind() === range[0].kind() && parsed.match(range);
}

// A guest takes these from the subnet, so a spec can only agree with it.
async function checkAddressing(call: Call, nic: DesiredNic, network: Network, refuse: Refuse): Promise<void> {
  const { address, prefixLength, gateway, dns, mtu } = nic;
  if (mtu !== undefined && mtu !== network.mtu) refuse("mtu", `The network decides the MTU, which is ${network.mtu}.`);
  if (address === undefined && gateway === undefined && dns === undefined) return;
  const all = await listOnce(call, SUBNETS, { network_id: network.id });
  const subnets = all.filter(({ cidr }) => address === undefined || contains(cidr, address));
  const cidrs = all.map(({ cidr }) => cidr).join(", ") || "none";
  if (subnets.length === 0) return refuse("address", `This is in no subnet of the network. It has: ${cidrs}.`);
  const agrees = {
    address: prefixLength === undefined || subnets.some(({ cidr }) => cidr.endsWith(`/${prefixLength}`)),
    gateway: gateway === undefined || subnets.some(({ gateway_ip }) => gateway_ip === gateway),
    dns: dns === undefined || subnets.some((subnet) => dns.every((one) => subnet.dns_nameservers.includes(one))),
  };
  for (const [field, isSo] of Object.entries(agrees)) {
    if (!isSo) refuse(field, `This differs from the subnet (${cidrs}), which decides it. Change one of the two.`);
  }
}

async function resolveNetworks(call: Call, { vm, guest, refuse }: Subject): Promise<Network[] | undefined> {
  if (!vm.networks) {
    if (guest) return undefined;
    const own = (await listOnce(call, NETWORKS)).filter((network) => !network["router:external"]);
    if (own.length === 1) return own;
    const names = own.map(({ name, id }) => name || id).join(", ") || "none";
    return refuse("networks", printable(`Say which network to use, or give [] for none. The project has: ${names}.`));
  }
  const networks = await Promise.all(
    vm.networks.map(async (nic, index) => {
      const here: Refuse = (field, message) => refuse(`networks[${index}].${field}`, message);
      const network = await search(call, ["network", NETWORKS], nic.network, (why) => here("network", why));
      if (network) await checkAddressing(call, nic, network, here);
      return network ?? [];
    }),
  );
  return networks.flat();
}

async function resolveSecurityGroups(call: Call, { options, refuse }: Subject): Promise<Resolved["securityGroups"]> {
  if (!options.securityGroups) return undefined;
  const { projectId } = await call.api.access();
  const groups = new Map<string, string>();
  for (const [index, word] of options.securityGroups.entries()) {
    const fail = (why: string): void => refuse(`${OPTIONS_PATH}.securityGroups[${index}]`, why);
    const group = await search(call, ["security group", SECURITY_GROUPS, { project_id: projectId }], word, fail);
    if (group) groups.set(group.id, word);
  }
  return [...groups].map(([id, name]) => ({ id, name }));
}

async function resolveFloatingIp(call: Call, { options, guest, refuse }: Subject): Promise<Resolved["floatingIp"]> {
  const { floatingIp } = options;
  if (!floatingIp) return floatingIp;
  const fail = (why: string): undefined => refuse(`${OPTIONS_PATH}.floatingIp`, why);
  if ("network" in floatingIp) {
    const external = await listOnce(call, NETWORKS, { "router:external": "true" });
    const network = pick("external network", floatingIp.network, external, fail);
    return network && { networkId: network.id, network: floatingIp.network };
  }
  const { address } = floatingIp;
  const held = await call.context.once("floating IPs", () => listFloatingIps(call.api));
  const found = held.find(({ floating_ip_address }) => floating_ip_address === address);
  if (!found) return fail("The project holds no such floating IP. Allocate it first, or give { network }.");
  const isFree = !found.port_id || guest?.detail.ports.some(({ id }) => id === found.port_id);
  return isFree ? { id: found.id, address } : fail(`It is in use on port ${found.port_id}. Disassociate it first.`);
}

export async function resolveNetworking(
  call: Call,
  subject: Subject,
): Promise<Pick<Resolved, "networkIds" | "securityGroups" | "floatingIp">> {
  const [networks, securityGroups, floatingIp] = await Promise.all([
    resolveNetworks(call, subject),
    resolveSecurityGroups(call, subject),
    resolveFloatingIp(call, subject),
  ]);
  const { vm, guest, refuse } = subject;
  if (securityGroups?.length && networks?.some((network) => network.port_security_enabled === false)) {
    refuse(`${OPTIONS_PATH}.securityGroups`, "One of the networks has port security off, and takes no groups.");
  }
  if (floatingIp && (vm.networks ?? guest?.nics)?.length === 0) {
    refuse(`${OPTIONS_PATH}.floatingIp`, "A floating IP needs an interface. Declare a network.");
  }
  return { networkIds: networks?.map(({ id }) => id), securityGroups, floatingIp };
}
