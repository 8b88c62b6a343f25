import { DroverError } from "../../../base/errors.js";
import type { Api } from "../api/api.js";
import { listFloatingIps } from "../api/collections.js";
import type { FloatingIp, Port } from "../api/wire.js";
import { labelOf } from "../labels.js";
import { addressesOf, isWantedFloatingIp } from "../plan/needs.js";
import type { Want } from "../plan/resolved.js";

/** Neutron must be told the `address` where a port has several. */
export async function associate(api: Api, { id }: FloatingIp, port: Port | undefined, address?: string | null) {
  const floatingip = { port_id: port?.id ?? null, fixed_ip_address: address ?? undefined };
  await api.send("network", "PUT", `/floatingips/${id}`, { floatingip });
}

/** Gives the first port its declared floating IP and no other. One that we allocated is released when it goes. */
export async function convergeFloatingIp(api: Api, want: Want, port: Port | undefined): Promise<void> {
  const { floatingIp } = want.resolved;
  if (floatingIp === undefined) return;
  const label = labelOf(want.mark.uid);
  const all = await listFloatingIps(api);
  const onPort = all.filter(({ port_id }) => port && port_id === port.id);
  const spare = all.filter(({ description, port_id }) => description === label && !port_id);
  const named = all.find(({ id }) => floatingIp && "id" in floatingIp && id === floatingIp.id);
  const chosen = named ?? [...onPort, ...spare].find((ip) => isWantedFloatingIp(ip, want));
  if (floatingIp && "id" in floatingIp && (!named || (named.port_id && named.port_id !== port?.id))) {
    throw new DroverError("conflict", `The floating IP ${floatingIp.address} is no longer free. Plan again.`);
  }

  for (const ip of [...onPort, ...spare].filter((one) => one !== chosen)) {
    await (ip.description === label ? api.delete("network", `/floatingips/${ip.id}`) : associate(api, ip, undefined));
  }
  if (!floatingIp || !port || chosen?.port_id) return;
  const address = [want.nics?.[0]?.address, ...addressesOf(port)].find((one) => one && !one.includes(":"));
  if (chosen) return associate(api, chosen, port, address);
  if ("networkId" in floatingIp) {
    const floatingip = {
      floating_network_id: floatingIp.networkId,
      port_id: port.id,
      fixed_ip_address: address,
      description: label,
    };
    await api.send("network", "POST", "/floatingips", { floatingip });
  }
}
