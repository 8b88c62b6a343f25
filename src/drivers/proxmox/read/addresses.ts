import ipaddr from "ipaddr.js";
import { isDroverError } from "../../../base/errors.js";
import { inQueue, type Operation } from "../operation.js";
import { hasAgent } from "./config.js";
import type { FoundGuest } from "./guest.js";

/** A silent agent holds one of its node's three API workers for 3 s, so one worker is left for other clients. */
const AGENTS_PER_NODE = 2;

const isUsable = (address: string): boolean =>
  ipaddr.isValid(address) && !["loopback", "linkLocal", "unspecified"].includes(ipaddr.parse(address).range());

/** Asks the guest agent for the addresses that the configuration does not fix, and matches them by MAC. */
export async function withAgentAddresses(operation: Operation, found: FoundGuest): Promise<FoundGuest> {
  const { api, context } = operation;
  const guest = found.detail;
  if (guest?.state !== "running" || found.nics.every(({ addresses }) => addresses.length > 0)) return found;
  if (!hasAgent(guest.config)) {
    return { ...found, addressHint: "the guest agent is switched off in the VM's options" };
  }
  try {
    const { result } = await inQueue(operation, `agents/${guest.node}`, AGENTS_PER_NODE, () => api.interfaces(guest));
    const leased = (mac: string): string[] =>
      result
        .filter((device) => device["hardware-address"]?.toLowerCase() === mac)
        .flatMap((device) => device["ip-addresses"]?.map((entry) => entry["ip-address"]) ?? [])
        .filter(isUsable);
    const nics = found.nics.map((nic) => (nic.addresses.length > 0 ? nic : { ...nic, addresses: leased(nic.mac) }));
    if (nics.some(({ addresses }) => addresses.length > 0)) return { ...found, nics };
    return { ...found, addressHint: "the guest agent shows no usable address on the VM's interfaces" };
  } catch (error) {
    if (!isDroverError(error) || context.signal.aborted) throw error;
    const said = error.cause instanceof Error ? error.cause.message : error.message;
    return { ...found, addressHint: `the guest agent does not answer (${said})` };
  }
}
