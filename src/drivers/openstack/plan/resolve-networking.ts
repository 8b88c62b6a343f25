import { printable } from "../../../base/text.js";
import { listFloatingIps, NETWORKS } from "../api/collections.js";
import type { Access } from "../api/session.js";
import type { Network } from "../api/wire.js";
import type { Call } from "../connection.js";
import { checkAddressing, checkReach } from "./check-addressing.js";
import { listOnce, NETWORK, pick, search, securityGroupIn } from "./look-up.js";
import { type ChosenNetwork, OPTIONS_PATH, type Refuse, type Resolved, type Subject } from "./resolved.js";

/** An external network takes a member's ports only if it is shared too. */
async function defaultNetwork(call: Call, { refuse }: Subject): Promise<Network[] | undefined> {
  const [access, listed] = await Promise.all([call.api.access(), listOnce(call, NETWORKS)]);
  const usable = listed.filter(
    (network) => NETWORK.isOurs?.(network, access) || !(access.isAdmin || network["router:external"]),
  );
  const inner = usable.filter((network) => !network["router:external"]);
  const choices = inner.length > 0 ? inner : usable;
  if (choices.length === 1) return choices;
  const names = usable.map(({ name, id }) => name || id).join(", ") || "none";
  return refuse("networks", printable(`Say which network to use, or give [] for none. The project has: ${names}.`));
}

async function resolveNetworks(call: Call, subject: Subject): Promise<Network[] | undefined> {
  const { vm, guest, refuse } = subject;
  if (!vm.networks) return guest ? undefined : defaultNetwork(call, subject);
  const networks = await Promise.all(
    vm.networks.map(async (nic, index) => {
      const here: Refuse = (field, message) => refuse(`networks[${index}].${field}`, message);
      const network = await search(call, NETWORK, nic.network, (why) => here("network", why));
      if (network) await checkAddressing(call, subject, nic, network, here);
      return network ?? [];
    }),
  );
  return networks.flat();
}

const toChosen = (network: Network, { isAdmin, projectId }: Access): ChosenNetwork => ({
  id: network.id,
  mayChoose: isAdmin || (network.project_id ?? projectId) === projectId,
  hasPortSecurity: network.port_security_enabled !== false,
});

async function resolveSecurityGroups(call: Call, { options, refuse }: Subject): Promise<Resolved["securityGroups"]> {
  if (!options.securityGroups) return undefined;
  const { projectId } = await call.api.access();
  const groups = new Map<string, string>();
  for (const [index, word] of options.securityGroups.entries()) {
    const fail = (why: string): void => refuse(`${OPTIONS_PATH}.securityGroups[${index}]`, why);
    const group = await search(call, securityGroupIn(projectId), word, fail);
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
): Promise<Pick<Resolved, "networks" | "securityGroups" | "floatingIp">> {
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
  if (networks?.some(({ id }) => !guest?.detail.ports.some(({ network_id }) => network_id === id))) {
    await checkReach(call, subject, networks);
  }
  const access = await call.api.access();
  return { networks: networks?.map((network) => toChosen(network, access)), securityGroups, floatingIp };
}
