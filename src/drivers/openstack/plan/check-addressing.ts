import ipaddr from "ipaddr.js";
import { printable } from "../../../base/text.js";
import type { DesiredNic } from "../../../model/desired.js";
import { PORTS, SUBNETS } from "../api/collections.js";
import type { Network, Subnet } from "../api/wire.js";
import type { Call } from "../connection.js";
import { labelOf } from "../labels.js";
import { listOnce } from "./look-up.js";
import { hasAddress, isSameAddress } from "./needs.js";
import { OPTIONS_PATH, type Refuse, type Subject } from "./resolved.js";

// A guest takes its addressing from the subnet, so a spec can only agree with it.

type Addressing = Pick<DesiredNic, "address" | "prefixLength" | "gateway" | "dns">;

const subnetsOf = (call: Call, { id }: Network): Promise<Subnet[]> => listOnce(call, SUBNETS, { network_id: id });
const isIpv6 = ({ cidr }: Subnet): boolean => cidr.includes(":");
const derivesAddresses = ({ ipv6_address_mode: mode }: Subnet): boolean =>
  mode === "slaac" || mode === "dhcpv6-stateless";

function contains({ cidr }: Subnet, address: string): boolean {
  const [range, parsed] = [ipaddr.parseCIDR(cidr), ipaddr.parse(address)];
  return parsed.kind() === range[0].kind() && parsed.match(range);
}

function checkAgainst(all: readonly Subnet[], declared: Addressing, refuse: Refuse): void {
  const { address, prefixLength, gateway, dns } = declared;
  const subnets = all.filter((subnet) => address === undefined || contains(subnet, address));
  const cidrs = all.map(({ cidr }) => cidr).join(", ") || "none";
  if (subnets.length === 0) {
    refuse("address", `This is in no subnet of the network. It has: ${cidrs}.`);
    return;
  }
  const agrees = {
    address: prefixLength === undefined || subnets.some(({ cidr }) => cidr.endsWith(`/${prefixLength}`)),
    gateway: gateway === undefined || subnets.some(({ gateway_ip: its }) => its && isSameAddress(its, gateway)),
    dns: dns === undefined || subnets.some((subnet) => dns.every((one) => subnet.dns_nameservers.includes(one))),
  };
  for (const [field, isSo] of Object.entries(agrees)) {
    if (!isSo) refuse(field, `This differs from the subnet (${cidrs}), which decides it. Change one of the two.`);
  }
}

/** For an address that the server does not have yet. */
async function checkNewAddress(
  call: Call,
  subject: Subject,
  network: Network,
  address: string,
  fail: (why: string) => void,
) {
  const { vm, guest, warn } = subject;
  const subnet = (await subnetsOf(call, network)).find((one) => contains(one, address));
  if (subnet && derivesAddresses(subnet))
    return fail("The subnet derives addresses from MACs (SLAAC). Leave this out.");
  // A new server's port fails before anything has stopped, and may be one that it left behind.
  if (!guest) return;
  const ports = await call.api.list(PORTS, { network_id: network.id, fixed_ips: `ip_address=${address}` });
  const holder = ports.find((port) => hasAddress(port, address) && port.description !== labelOf(guest.mark?.uid ?? ""));
  if (holder) fail(`Port ${holder.id} has this address. Free it, or choose another.`);
  if (subnet?.enable_dhcp === false) {
    warn(`The subnet ${subnet.cidr} has no DHCP, so ${vm.name} must be given ${address} in the guest too.`);
  }
}

/** Checks one interface against its network. `refuse` takes the interface's own fields. */
export async function checkAddressing(call: Call, subject: Subject, nic: DesiredNic, network: Network, refuse: Refuse) {
  const { mtu, ipv6 } = nic;
  if (mtu !== undefined && mtu !== network.mtu) refuse("mtu", `The network decides the MTU, which is ${network.mtu}.`);
  if (nic.address ?? nic.gateway ?? nic.dns) checkAgainst(await subnetsOf(call, network), nic, refuse);
  if (ipv6) {
    const subnets = (await subnetsOf(call, network)).filter(isIpv6);
    if (subnets.length === 0) refuse("ipv6", "The network has no IPv6 subnet. Add one, or leave this out.");
    else if (ipv6.address === undefined && subnets.every(derivesAddresses)) {
      refuse("ipv6.pool", "The subnet derives addresses from MACs (SLAAC). Leave this out.");
    } else checkAgainst(subnets, ipv6, (field, message) => refuse(`ipv6.${field}`, message));
  }
  for (const [field, address] of Object.entries({ address: nic.address, "ipv6.address": ipv6?.address })) {
    if (address === undefined || subject.guest?.detail.ports.some((port) => hasAddress(port, address))) continue;
    await checkNewAddress(call, subject, network, address, (why) => refuse(field, why));
  }
}

/** Says where a guest that is given these networks would come up without its addresses, or with a route by chance. */
export async function checkReach(call: Call, { vm, options, guest, warn }: Subject, networks: readonly Network[]) {
  const subnets = await Promise.all(networks.map((network) => subnetsOf(call, network)));
  const namesWhere = (isSo: (own: Subnet[]) => boolean): string[] =>
    networks.filter((_, index) => isSo(subnets[index] ?? [])).map(({ name, id }) => printable(name || id));
  const [first] = namesWhere((own) => own.length > 0 && own.every(({ enable_dhcp }) => enable_dhcp === false));
  if (first && !guest && !options.configDrive) {
    warn(`The network ${first} has no DHCP, so ${vm.name} may need ${OPTIONS_PATH}.configDrive to learn its address.`);
  }
  const routed = namesWhere((own) => own.some((subnet) => subnet.gateway_ip && !isIpv6(subnet)));
  if (new Set(routed).size > 1) {
    const advice = "Take the gateway off all subnets but one.";
    warn(`Each of ${routed.join(", ")} gives ${vm.name} a default route, and the guest picks among them. ${advice}`);
  }
}
