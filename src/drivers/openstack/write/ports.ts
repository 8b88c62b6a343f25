import { DroverError } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import type { Api } from "../api/api.js";
import { listFloatingIps } from "../api/collections.js";
import { hasStatus } from "../api/errors.js";
import { type Port, portSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import { isLabel, labelOf, portName } from "../labels.js";
import { addressesOf, lacksSecurityGroups, matchPorts, portFor, readdress } from "../plan/needs.js";
import type { ChosenNetwork, Want } from "../plan/resolved.js";
import { associate, convergeFloatingIp } from "./floating-ips.js";
import type { ServerHandle } from "./server-handle.js";

const DETACH_POLL_MS = 500;

type Ports = readonly (Port | undefined)[];

/** The uid's ports, oldest first, so that one doubled by a lost reply is not the one that is used. */
export async function listOwnPorts({ ports, context }: Call, uid: string): Promise<Port[]> {
  const own = (await ports.look([{ uid }], context)).filter(({ description }) => description === labelOf(uid));
  return own.sort((a, b) => `${a.created_at}${a.id}`.localeCompare(`${b.created_at}${b.id}`));
}

export const deletePort = (api: Api, { id }: Port): Promise<void> => api.delete("network", `/ports/${id}`);

const securityGroupsOf = ({ resolved }: Want): string[] | undefined => resolved.securityGroups?.map(({ id }) => id);
const toFixedIps = (addresses: readonly (string | undefined)[]): Port["fixed_ips"] =>
  addresses.flatMap((ip_address) => (ip_address === undefined ? [] : { ip_address }));

/** What a new port takes over from the one that it replaces. Defaults are left out, since naming one needs rights. */
function carriedOver(old: Port, network: ChosenNetwork | undefined): Partial<Port> {
  const isFiltered = old.port_security_enabled !== false;
  const pairs = old.allowed_address_pairs?.map(({ ip_address, mac_address }) => ({
    ip_address,
    ...(mac_address !== old.mac_address && { mac_address }),
  }));
  const onSameNetwork = {
    ...(isFiltered !== network?.hasPortSecurity && { port_security_enabled: isFiltered }),
    ...(isFiltered && { security_groups: old.security_groups }),
    ...(pairs?.length && { allowed_address_pairs: pairs }),
    ...(old.extra_dhcp_opts?.length && { extra_dhcp_opts: old.extra_dhcp_opts }),
  };
  const elsewhere = isFiltered && network?.hasPortSecurity && { security_groups: old.security_groups };
  return {
    ...(old.network_id === network?.id ? onSameNetwork : elsewhere),
    ...(old.qos_policy_id && { qos_policy_id: old.qos_policy_id }),
    "binding:vnic_type": old["binding:vnic_type"] ?? undefined,
  };
}

async function createPort(call: Call, want: Want, position: number, old?: Port, withAddress = true): Promise<Port> {
  const [nic, network] = [want.nics?.[position], want.resolved.networks?.[position]];
  const inherited = old && carriedOver(old, network);
  const port = {
    ...inherited,
    name: portName(want.vm.fleet, position),
    description: labelOf(want.mark.uid),
    network_id: network?.id,
    mac_address: want.vm.networks?.[position]?.mac,
    // Any list stops Neutron from picking the first address, so an IPv6 one beside DHCP is set afterwards.
    fixed_ips: withAddress && nic?.address ? toFixedIps([nic.address, nic.ipv6?.address]) : undefined,
    security_groups: securityGroupsOf(want) ?? inherited?.security_groups,
  };
  if (old && port.mac_address === undefined && old.network_id !== network?.id) {
    try {
      // The guest knows its interface by the MAC.
      const withMac = { ...port, mac_address: old.mac_address };
      return await call.portOrders.place(withMac, call.context);
    } catch (error) {
      if (!hasStatus(error, 403, 409)) throw error;
      const advice = "The guest may leave it unconfigured.";
      call.context.warn?.(`Neutron did not let networks[${position}] keep its MAC ${old.mac_address}. ${advice}`);
    }
  }
  return call.portOrders.place(port, call.context);
}

async function adjustPort(api: Api, want: Want, position: number, present: Port, mark?: Mark): Promise<Port> {
  const changes = readdress(present, position, want, mark);
  const staying = addressesOf(present).filter((address) => !changes.some(({ from }) => from === address));
  const port = {
    ...(changes.length > 0 && { fixed_ips: toFixedIps([...changes.map(({ to }) => to), ...staying]) }),
    ...(lacksSecurityGroups(present, want) && { security_groups: securityGroupsOf(want) }),
  };
  if (Object.keys(port).length === 0) return present;
  // Neutron does not let go of an address that a floating IP points to.
  const leaving = changes.filter(({ from }) => from !== undefined);
  const onPort = leaving.length > 0 ? await listFloatingIps(api, { port_id: present.id }) : [];
  const pointing = onPort.filter((ip) => leaving.some(({ from }) => from === ip.fixed_ip_address));
  for (const ip of pointing) await associate(api, ip, undefined);
  let now = present;
  try {
    now = (await api.send("network", "PUT", `/ports/${present.id}`, { port })).read("port", portSchema);
    return now;
  } finally {
    for (const ip of pointing) {
      const next = leaving.find(({ from }) => from === ip.fixed_ip_address)?.to;
      await associate(api, ip, now, now === present ? ip.fixed_ip_address : next);
    }
  }
}

/** For each interface, the port in `kept`, or else one that the uid has. Its other loose ports are deleted. */
async function findPorts(call: Call, want: Want, kept: Ports): Promise<Ports> {
  const own = kept.includes(undefined) ? await listOwnPorts(call, want.mark.uid) : [];
  const candidates = kept.map((port, position) => port ?? portFor(position, own, want));
  const held = candidates.find((port) => port?.device_id && !kept.includes(port));
  if (held) {
    const message = `Port ${held.id} of ${want.vm.name} is attached to server ${held.device_id}. Detach it or delete it.`;
    throw new DroverError("conflict", message, { vm: want.vm.key });
  }
  // One of them may hold the address or the MAC that is wanted.
  for (const port of own) if (!port.device_id && !candidates.includes(port)) await deletePort(call.api, port);
  return candidates;
}

/** A port for each interface of a new server. `onNew` is told of those that had to be made. */
export async function providePorts(call: Call, want: Want, onNew: (port: Port) => void): Promise<Port[]> {
  const none = (want.resolved.networks ?? []).map(() => undefined);
  const ports: Port[] = [];
  for (const [position, found] of (await findPorts(call, want, none)).entries()) {
    const port = found ?? (await createPort(call, want, position));
    if (!found) onNew(port);
    ports.push(await adjustPort(call.api, want, position, port));
  }
  return ports;
}

/** Makes the ports that will replace others, while the server still runs and those still show their settings. */
export async function preparePorts({ call, found }: ServerHandle, want: Want): Promise<void> {
  const { kept, replaced, surplus } = matchPorts(found, want);
  if (surplus.length === 0) return;
  for (const [position, port] of (await findPorts(call, want, kept)).entries()) {
    const rivals = surplus.filter(({ network_id }) => network_id === want.resolved.networks?.[position]?.id);
    if (port || rivals.some(({ mac_address }) => mac_address === want.vm.networks?.[position]?.mac)) continue;
    await createPort(call, want, position, replaced[position], rivals.length === 0);
  }
}

async function detach(handle: ServerHandle, port: Port): Promise<void> {
  const { api, context } = handle.call;
  await handle.reread();
  await api.delete("compute", `${handle.path}/os-interface/${port.id}`);
  // Nova shows no task for this. It deletes a port of its own making, and only unbinds ours.
  const read = () => api.find("network", `/ports/${port.id}`, "port", portSchema);
  while ((await read())?.device_id === handle.found.id) await context.clock.sleep(DETACH_POLL_MS, context.signal);
  if (isLabel(port.description)) await deletePort(api, port);
  else if (await read()) context.warn?.(`Port ${port.id} was made by hand, so it was detached and not deleted.`);
}

/** Brings the interfaces and the floating IP to what is declared, and gives the declared interfaces' ports. */
export async function convergePorts(handle: ServerHandle, want: Want): Promise<Port[]> {
  const { call, found } = handle;
  const { kept, replaced, surplus } = matchPorts(found, want);
  for (const port of surplus) await detach(handle, port);
  const ports: Port[] = [];
  for (const [position, candidate] of (await findPorts(call, want, kept)).entries()) {
    const port = candidate ?? (await createPort(call, want, position, replaced[position]));
    try {
      ports.push(await adjustPort(call.api, want, position, port, found.mark));
    } finally {
      // Even with the wrong address, an interface is better than none.
      const body = { interfaceAttachment: { port_id: port.id } };
      if (!port.device_id) await call.api.send("compute", "POST", `${handle.path}/os-interface`, body);
    }
  }
  await convergeFloatingIp(call.api, want, ports[0]);
  return ports;
}
