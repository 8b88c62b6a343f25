import type { Session } from "../connect/session.js";
import { LIST_ACTIVE } from "../rpc/constants.js";
import { unlessFault } from "../rpc/errors.js";
import { CALL } from "../rpc/procedures.js";
import { attributeOf, childOf, childrenOf, parseXml, textOf } from "../xml.js";

const ARCH = "x86_64";
const VLANS_ON_LINUX_BRIDGES = 11_000_000;

/** The kinds of domain that the host can run, best first. */
export function domainTypesOf(session: Session): Promise<string[]> {
  return session.once("types", async () => {
    const guests = childrenOf(parseXml(await session.read(CALL.capabilities)), "guest");
    const arches = guests
      .flatMap((guest) => childrenOf(guest, "arch"))
      .filter(({ attributes }) => attributes.name === ARCH);
    const types = arches.flatMap((arch) => childrenOf(arch, "domain")).map(({ attributes }) => attributes.type);
    return ["kvm", "qemu"].filter((type) => types.includes(type));
  });
}

export interface MachineAbilities {
  hasUefi: boolean;
  cpuModes: string[];
  cpuModels: string[];
  mostCpus: number;
}

/** What a machine type can have on the host, or `undefined` if the host does not know it. */
export function abilitiesOf(session: Session, type: string, machine: string): Promise<MachineAbilities | undefined> {
  return session.once(`abilities/${type}/${machine}`, async () => {
    const xml = await unlessFault(session.send(CALL.domainCapabilities, undefined, ARCH, machine, type, 0));
    if (xml === undefined) return undefined;
    const root = parseXml(xml);
    const firmwares = childrenOf(childOf(root, "os"), "enum").find(({ attributes }) => attributes.name === "firmware");
    const modes = childrenOf(childOf(root, "cpu"), "mode").filter(({ attributes }) => attributes.supported === "yes");
    const custom = modes.find(({ attributes }) => attributes.name === "custom");
    return {
      hasUefi: childrenOf(firmwares).some((value) => textOf(value) === "efi"),
      cpuModes: modes.map(({ attributes }) => attributes.name ?? ""),
      cpuModels: childrenOf(custom, "model").map((model) => textOf(model) ?? ""),
      mostCpus: Number(attributeOf(root, "vcpu", "max") ?? Number.POSITIVE_INFINITY),
    };
  });
}

export interface Network {
  /** It is a libvirt network, not a bare bridge. */
  isManaged: boolean;
  takesVlans: boolean;
}

/** An active libvirt network of that name, else a bridge. A host that cannot list its bridges is taken to have it. */
export function networkOf(session: Session, name: string): Promise<Network | undefined> {
  return session.once(`network/${name}`, async () => {
    const [networks, version] = await Promise.all([
      unlessFault(session.read(CALL.listNetworks, 1, LIST_ACTIVE)),
      session.read(CALL.version),
    ]);
    const isRecent = version >= VLANS_ON_LINUX_BRIDGES;
    const ref = networks?.find((network) => network.name === name);
    if (ref) {
      const network = parseXml(await session.read(CALL.networkXml, ref, 0));
      const mode = attributeOf(network, "forward", "mode") ?? "";
      const isSwitch = attributeOf(network, "virtualport", "type") === "openvswitch";
      return { isManaged: true, takesVlans: isRecent || isSwitch || ["hostdev", "passthrough"].includes(mode) };
    }
    const links = await session.once("links", () => unlessFault(session.send(CALL.listInterfaces, 1, 0)));
    const isThere = links?.length ? links.some((link) => link.name === name) : /^[^\s/:]{1,15}$/.test(name);
    return isThere ? { isManaged: false, takesVlans: isRecent } : undefined;
  });
}

export const noNetwork = (name: string): string => `it has no bridge or active libvirt network "${name}"`;
