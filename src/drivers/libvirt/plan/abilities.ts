import type { Session } from "../connect/session.js";
import { LIST_ACTIVE } from "../rpc/constants.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { attributeOf, childOf, childrenOf, parseXml, textOf, type XmlElement } from "../xml.js";

export const ARCH = "x86_64";
const VLANS_ON_LINUX_BRIDGES = 11_000_000;

export interface HostAbilities {
  /** The kinds of domain that it can run, best first. */
  types: string[];
  hasSelinux: boolean;
}

export function hostAbilitiesOf(session: Session): Promise<HostAbilities> {
  return session.once("capabilities", async () => {
    const root = parseXml(await session.read(CALL.capabilities));
    const arches = childrenOf(root, "guest")
      .flatMap((guest) => childrenOf(guest, "arch"))
      .filter(({ attributes }) => attributes.name === ARCH);
    const types = arches.flatMap((arch) => childrenOf(arch, "domain")).map(({ attributes }) => attributes.type);
    return {
      types: ["kvm", "qemu"].filter((type) => types.includes(type)),
      hasSelinux: childrenOf(childOf(root, "host"), "secmodel").some(
        (it) => textOf(childOf(it, "model")) === "selinux",
      ),
    };
  });
}

export const domainTypesOf = async (session: Session): Promise<string[]> => (await hostAbilitiesOf(session)).types;

export interface MachineAbilities {
  hasUefi: boolean;
  cpuModes: string[];
  cpuModels: string[];
  mostCpus: number;
  /** The model and features of the host's own CPU. */
  hostCpu: XmlElement[];
}

/** What a machine type can have on the host, or `undefined` if the host does not know it. */
export function abilitiesOf(
  session: Session,
  type: string,
  machine: string,
  emulator?: string,
): Promise<MachineAbilities | undefined> {
  return session.once(`abilities/${type}/${machine}/${emulator}`, async () => {
    const xml = await unlessFault(session.send(CALL.domainCapabilities, emulator, ARCH, machine, type, 0));
    if (xml === undefined) return undefined;
    const root = parseXml(xml);
    const firmwares = childrenOf(childOf(root, "os"), "enum").find(({ attributes }) => attributes.name === "firmware");
    const modes = childrenOf(childOf(root, "cpu"), "mode").filter(({ attributes }) => attributes.supported === "yes");
    const custom = modes.find(({ attributes }) => attributes.name === "custom");
    return {
      hasUefi: childrenOf(firmwares).some((value) => textOf(value) === "efi"),
      cpuModes: modes.map(({ attributes }) => attributes.name ?? ""),
      cpuModels: childrenOf(custom, "model").map((model) => textOf(model) ?? ""),
      hostCpu: childrenOf(modes.find(({ attributes }) => attributes.name === "host-model")),
      mostCpus: Number(attributeOf(root, "vcpu", "max") ?? Number.POSITIVE_INFINITY),
    };
  });
}

export interface Network {
  /** A libvirt network, a bare bridge, or a plain link that guests share by macvtap. */
  type: "network" | "bridge" | "direct";
  /** With `"filtering"`, tags take effect only if the Linux bridge has `vlan_filtering` on, which libvirt does not show. */
  vlans: "tagged" | "filtering" | "none";
}

/**
 * An active libvirt network of that name, else a link. A host that cannot list its links is taken to have such a
 * bridge. It does not list the ports of a bridge, which macvtap cannot share.
 */
export function networkOf(session: Session, name: string): Promise<Network | undefined> {
  return session.once(`network/${name}`, async (): Promise<Network | undefined> => {
    const [networks, version] = await Promise.all([
      unlessFault(session.read(CALL.listNetworks, 1, LIST_ACTIVE)),
      session.read(CALL.version),
    ]);
    const onBridge = version >= VLANS_ON_LINUX_BRIDGES ? "filtering" : "none";
    const ref = networks?.find((network) => network.name === name);
    if (ref) {
      const network = parseXml(await session.read(CALL.networkXml, ref, 0));
      const mode = attributeOf(network, "forward", "mode") ?? "";
      const isSwitch = attributeOf(network, "virtualport", "type") === "openvswitch";
      if (isSwitch || ["hostdev", "passthrough"].includes(mode)) return { type: "network", vlans: "tagged" };
      return { type: "network", vlans: mode === "bridge" && childOf(network, "bridge") ? onBridge : "none" };
    }
    const links = await session.once("links", () => unlessFault(session.send(CALL.listInterfaces, 1, 0)));
    if (!links?.length) return /^[^\s/:]{1,15}$/.test(name) ? { type: "bridge", vlans: onBridge } : undefined;
    const link = links.find((it) => it.name === name && name !== "lo");
    if (!link) return undefined;
    const xml = await unlessFault(session.send(CALL.interfaceXml, link, 0));
    const isBridge = xml === undefined || parseXml(xml).attributes.type === "bridge";
    return isBridge ? { type: "bridge", vlans: onBridge } : { type: "direct", vlans: "none" };
  });
}

export const noNetwork = (name: string): string => `it has no bridge, free link or active libvirt network "${name}"`;
