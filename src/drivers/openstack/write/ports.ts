import { DroverError } from "../../../base/errors.js";
import type { Api } from "../api/api.js";
import { listFloatingIps, PORTS } from "../api/collections.js";
import { type Port, portSchema } from "../api/wire.js";
import { isLabel, labelOf, portName } from "../labels.js";
import { lacksAddress, lacksSecurityGroups, matchPorts, portFor } from "../plan/needs.js";
import type { Want } from "../plan/resolved.js";
import { associate, convergeFloatingIp } from "./floating-ips.js";
import type { ServerHandle } from "./server-handle.js";

const DETACH_POLL_MS = 500;

/** The uid's ports, oldest first, so that one doubled by a lost reply is not the one that is used. */
export async function listOwnPorts(api: Api, uid: string): Promise<Port[]> {
  const ports = await api.list(PORTS, { description: labelOf(uid) });
  const own = ports.filter(({ description }) => description === labelOf(uid));
  return own.sort((a, b) => `${a.created_at}${a.id}`.localeCompare(`${b.created_at}${b.id}`));
}

export const deletePort = (api: Api, { id }: Port): Promise<void> => api.delete("network", `/ports/${id}`);

const securityGroupsOf = ({ resolved }: Want): string[] | undefined => resolved.securityGroups?.map(({ id }) => id);

async function createPort(api: Api, want: Want, position: number): Promise<Port> {
  const address = want.nics?.[position]?.address;
  const port = {
    name: portName(want.vm.fleet, position),
    description: labelOf(want.mark.uid),
    network_id: want.resolved.networkIds?.[position],
    mac_address: want.vm.networks?.[position]?.mac,
    fixed_ips: address === undefined ? undefined : [{ ip_address: address }],
    security_groups: securityGroupsOf(want),
  };
  return (await api.send("network", "POST", "/ports", { port })).read("port", portSchema);
}

async function adjustPort(api: Api, want: Want, position: number, present: Port): Promise<Port> {
  const address = want.nics?.[position]?.address;
  const port = {
    ...(lacksAddress(present, address) && { fixed_ips: [{ ip_address: address }] }),
    ...(lacksSecurityGroups(present, want) && { security_groups: securityGroupsOf(want) }),
  };
  if (Object.keys(port).length === 0) return present;
  // Neutron does not let go of an address that a floating IP points to.
  const pointing = port.fixed_ips ? await listFloatingIps(api, { port_id: present.id }) : [];
  for (const ip of pointing) await associate(api, ip, undefined);
  try {
    return (await api.send("network", "PUT", `/ports/${present.id}`, { port })).read("port", portSchema);
  } finally {
    for (const ip of pointing) await associate(api, ip, present);
  }
}

/** A port for each interface: the one in `kept`, else one that the uid has, else a new one, of which `onNew` is told. */
export async function providePorts(api: Api, want: Want, kept: (Port | undefined)[], onNew?: (port: Port) => void) {
  const own = kept.includes(undefined) ? await listOwnPorts(api, want.mark.uid) : [];
  const candidates = kept.map((port, position) => port ?? portFor(position, own, want));
  const held = candidates.find((port) => port?.device_id && !kept.includes(port));
  if (held) {
    const message = `Port ${held.id} of ${want.vm.name} is attached to server ${held.device_id}. Detach it or delete it.`;
    throw new DroverError("conflict", message, { vm: want.vm.key });
  }
  // First, since one of them may hold the address or the MAC that is wanted.
  for (const port of own) if (!port.device_id && !candidates.includes(port)) await deletePort(api, port);
  const ports: Port[] = [];
  for (const [position, candidate] of candidates.entries()) {
    const port = await (candidate ? adjustPort(api, want, position, candidate) : createPort(api, want, position));
    if (!candidate) onNew?.(port);
    ports.push(port);
  }
  return ports;
}

async function detach(handle: ServerHandle, port: Port): Promise<void> {
  const { api, context } = handle.call;
  await handle.reread();
  await api.delete("compute", `${handle.path}/os-interface/${port.id}`);
  // Nova shows no task for this. It deletes a port of its own making, and only unbinds ours.
  const read = () => api.find("network", `/ports/${port.id}`, "port", portSchema);
  while ((await read())?.device_id === handle.found.id) await context.clock.sleep(DETACH_POLL_MS, context.signal);
  if (isLabel(port.description)) await deletePort(api, port);
}

/** Brings the interfaces and the floating IP to what is declared, and gives the declared interfaces' ports. */
export async function convergePorts(handle: ServerHandle, want: Want): Promise<Port[]> {
  const { api } = handle.call;
  const { kept, surplus } = matchPorts(handle.found, want);
  for (const port of surplus) await detach(handle, port);
  const ports = await providePorts(api, want, kept);
  for (const port of ports.filter(({ device_id }) => !device_id)) {
    await api.send("compute", "POST", `${handle.path}/os-interface`, { interfaceAttachment: { port_id: port.id } });
  }
  await convergeFloatingIp(api, want, ports[0]);
  return ports;
}
