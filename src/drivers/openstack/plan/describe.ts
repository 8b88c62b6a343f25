import { formatSize } from "../../../base/units.js";
import type { NetworkSpec, VmTemplate } from "../../../model/fleet.js";
import type { Description } from "../../capabilities.js";
import type { Refusal } from "../../driver.js";
import { FLAVORS, getImage, listServerGroups } from "../api/collections.js";
import type { Port } from "../api/wire.js";
import type { Call } from "../connection.js";
import { canStoreDescription } from "../description.js";
import { isLabel } from "../labels.js";
import type { OpenStackVmOptions } from "../options.js";
import { type Guest, imageIdOf, unnamedVolumeIds } from "../read/found.js";
import { bootsFromVolume, isRescued } from "../read/server-state.js";
import { hasTpm } from "../read/tpm.js";
import { MOST_TAGS } from "./check-spec.js";
import { flavorOf, isSameFlavor } from "./choose-flavor.js";
import { findAdoptionObstacle } from "./consequences.js";
import { findImage, type Kind, listOnce, type Named, NETWORK, search, securityGroupIn } from "./look-up.js";
import { addressesOf } from "./needs.js";

const ignore = (): undefined => undefined;

/** The name if a plan would find the same thing by it, else the id, or nothing if a plan cannot find it at all. */
async function wordFor<T extends Named>(call: Call, kind: Kind<T>, id: string): Promise<string | undefined> {
  const thing = await search(call, kind, id, ignore);
  if (!thing?.name) return thing?.id;
  return (await search(call, kind, thing.name, ignore))?.id === id ? thing.name : id;
}

async function wordsFor<T extends Named>(call: Call, kind: Kind<T>, ids: string[]): Promise<string[] | undefined> {
  const words = await Promise.all(ids.map((id) => wordFor(call, kind, id)));
  return words.every((word) => word !== undefined) ? words : undefined;
}

async function describeImage(call: Call, have: Guest): Promise<string | undefined> {
  const id = imageIdOf(have);
  const image = id === undefined ? undefined : await call.context.once(`image ${id}`, () => getImage(call.api, id));
  if (image?.status !== "active") return undefined;
  return image.name && (await findImage(call, image.name, ignore))?.id === id ? image.name : id;
}

/** A flavor's name may have been given to another size since. */
async function describeSize(call: Call, have: Guest): Promise<VmTemplate> {
  const current = flavorOf(have.detail.server);
  const named = (await listOnce(call, FLAVORS)).filter(({ id, name }) => [id, name].includes(current.name));
  const isTrue = current.name !== "" && named.every((flavor) => isSameFlavor(flavor, current));
  return isTrue ? { flavor: current.name } : { cpus: current.vcpus, memory: formatSize(current.ram) };
}

async function describeSecurityGroups(call: Call, ports: readonly Port[]): Promise<string[] | undefined> {
  const sets = new Set(ports.map(({ security_groups }) => security_groups.toSorted().join()));
  if (sets.size !== 1 || ports.some(({ port_security_enabled }) => port_security_enabled === false)) return undefined;
  return wordsFor(call, securityGroupIn((await call.api.access()).projectId), ports[0]?.security_groups ?? []);
}

async function describeGroup({ api, context }: Call, { id }: Guest): Promise<string | undefined> {
  const groups = await context.once("server groups", () => listServerGroups(api));
  const group = groups.find(({ members }) => members.includes(id));
  return groups.filter(({ name }) => name === group?.name).length > 1 ? group?.id : group?.name;
}

function findObstacle(have: Guest, isAdmin: boolean): string | undefined {
  const { name, phase, state, reason, tags, detail } = have;
  if (phase === "busy" && !isRescued(detail.server)) return `${reason}. Try again later.`;
  if (phase === "unconfirmed") return `${name} is in the middle of a resize. Confirm or revert that first.`;
  if (tags.length > MOST_TAGS) return `${name} has as many tags as Nova takes, and Drover needs one. Remove one.`;
  const isPlain = state === "running" || state === "stopped";
  return findAdoptionObstacle(have, isAdmin) ?? (isPlain ? undefined : `${name} is ${state}. Start or stop it first.`);
}

function listUnsaid(have: Guest, spec: VmTemplate, options: OpenStackVmOptions): string[] {
  const { server, ports, floatingIps } = have.detail;
  const keys = Object.keys(server.metadata).filter((key) => !isLabel(key));
  return [
    ...unnamedVolumeIds(have).map((id) => `the volume ${id}, which has no property drover:disk`),
    ...floatingIps.slice(options.floatingIp ? 1 : 0).map((ip) => `the floating IP ${ip.floating_ip_address}`),
    ...ports.flatMap((port, position) => [
      ...(addressesOf(port).length > 1
        ? [`the addresses ${addressesOf(port).join(", ")} of interface ${position}`]
        : []),
      ...(port.allowed_address_pairs?.length ? [`allowed address pairs on interface ${position}`] : []),
      ...(port.port_security_enabled === false ? [`port security off on interface ${position}`] : []),
    ]),
    ...(!options.securityGroups && ports.some((port) => port.security_groups.length > 0)
      ? ["its security groups"]
      : []),
    ...(spec.networks ? [] : ["its networks, which this project cannot see"]),
    ...(spec.image ? [] : ["its image, which is unknown or cannot be used any more"]),
    ...(server.description && spec.description === undefined ? ["its description"] : []),
    // Their values may be secrets.
    ...(keys.length > 0 ? [`the metadata ${keys.sort().join(", ")}`] : []),
    ...(server.flavor?.ephemeral ? ["an ephemeral disk"] : []),
  ];
}

const withoutBlanks = <T extends object>(settings: T): T =>
  Object.fromEntries(Object.entries(settings).filter(([, value]) => value !== undefined)) as T;

export async function describe(call: Call, have: Guest): Promise<Description | Refusal> {
  const obstacle = findObstacle(have, (await call.api.access()).isAdmin);
  if (obstacle) return { refused: [{ path: "", message: obstacle }] };
  const { server, ports, floatingIps } = have.detail;
  const networkIds = ports.map(({ network_id }) => network_id);
  const [image, size, networks, securityGroups, serverGroup, tpm] = await Promise.all([
    describeImage(call, have),
    describeSize(call, have),
    wordsFor(call, NETWORK, networkIds),
    describeSecurityGroups(call, ports),
    describeGroup(call, have),
    hasTpm(call, have),
  ]);
  const [floating, further] = floatingIps;
  const isOnFirst = floating !== undefined && floating.port_id === ports[0]?.id && !further;
  const rootMiB = bootsFromVolume(server) ? have.rootDiskMiB : undefined;
  const openstack = withoutBlanks<OpenStackVmOptions>({
    ...{ keyPair: server.key_name ?? undefined, securityGroups, serverGroup },
    floatingIp: isOnFirst ? { address: floating.floating_ip_address } : undefined,
    bootFromVolume: rootMiB === undefined ? undefined : true,
    configDrive: server.config_drive ? true : undefined,
  });
  const zone = server["OS-EXT-AZ:availability_zone"];
  const disks = have.disks.map(({ name, sizeMiB }) => ({ name, size: formatSize(sizeMiB), keep: true }));
  const spec = withoutBlanks<VmTemplate>({
    image,
    ...size,
    rootDisk: rootMiB === undefined ? undefined : formatSize(rootMiB),
    state: have.state === "stopped" ? "stopped" : undefined,
    tags: have.tags.length > 0 ? have.tags : undefined,
    description: have.description && canStoreDescription(have.description) ? have.description : undefined,
    disks: disks.length > 0 ? disks : undefined,
    networks: networks?.map((network): NetworkSpec => ({ network })),
    // Operators are told not to ask for the default zone by its name.
    placement: zone && zone !== "nova" ? { zone } : undefined,
    driverOptions: Object.keys(openstack).length > 0 ? { openstack } : undefined,
  });
  return { spec, unsaid: [...listUnsaid(have, spec, openstack), ...(tpm ? ["a TPM"] : [])] };
}
