import * as z from "zod/mini";
import { printable, suggest } from "../../../base/text.js";
import type { Refusal, Resolution, ResolveRequest } from "../../driver.js";
import { userDataWarnings } from "../../shared/cloud-config-warnings.js";
import { FLAVORS } from "../api/collections.js";
import type { Image } from "../api/wire.js";
import type { Call } from "../connection.js";
import { type Detail, isGuest } from "../read/found.js";
import { findUpload } from "../read/images.js";
import { bootsFromVolume, neverRan } from "../read/server-state.js";
import { imageHasTpm, tpmOf } from "../read/tpm.js";
import { checkFailover } from "./check-failover.js";
import { checkSpec } from "./check-spec.js";
import { checkVolumes } from "./check-volumes.js";
import { chooseFlavor, flavorOf, isSameFlavor, roomFor } from "./choose-flavor.js";
import { findImage, listOnce } from "./look-up.js";
import { resolveNetworking } from "./resolve-networking.js";
import { checkLocation, resolveGroup } from "./resolve-placement.js";
import { collectInto, OPTIONS_PATH, type Resolved, type Subject } from "./resolved.js";

const VOLUME_BACKED_REBUILD = 93;
const keyPairsSchema = z.array(z.object({ keypair: z.object({ name: z.string() }) }));

async function resolveImage(call: Call, { vm, guest, refuse }: Subject): Promise<Image | undefined> {
  const { mark } = guest ?? {};
  const isAsBuilt = mark?.image === undefined || mark.image === vm.image;
  if (vm.image === undefined) return guest ? undefined : refuse("image", "A new server needs an image.");
  if (guest && isAsBuilt) return undefined;
  if (!vm.imageSource) return findImage(call, vm.image, refuse);
  const { checksum } = vm.imageSource;
  return call.context.once(`upload ${checksum}`, () => findUpload(call.api, checksum));
}

async function checkKeyPair({ api, context }: Call, { options: { keyPair }, guest, refuse }: Subject): Promise<void> {
  if (keyPair === undefined || keyPair === guest?.detail.server.key_name) return;
  const path = `/os-keypairs/${encodeURIComponent(keyPair)}`;
  if (await context.once(path, () => api.find("compute", path, "keypair", z.object({})))) return;
  const listed = await context.once("key pairs", () => api.get("compute", "/os-keypairs", "keypairs", keyPairsSchema));
  const names = listed.map(({ keypair }) => keypair.name);
  refuse(`${OPTIONS_PATH}.keyPair`, printable(`This user has no key pair "${keyPair}". ${suggest(keyPair, names)}`));
}

/** What a new server's guest may not get, and what an old one keeps although it has left the spec. */
function guestWarnings({ vm, options, guest }: Subject): string[] {
  const { mark, detail } = guest ?? {};
  const keyPair = detail?.server.key_name;
  return [
    !guest &&
      !!(vm.cloudInit?.dns || vm.cloudInit?.searchDomains) &&
      `Many images ignore cloudInit.dns and searchDomains of ${vm.name}. Set them on the subnet instead.`,
    !vm.cloudInit &&
      mark?.digests.cloudInit !== undefined &&
      `${vm.name} keeps the users and SSH keys of the cloudInit that has left its spec. "cloudInit: {}" rebuilds it without them.`,
    !options.keyPair &&
      !!keyPair &&
      mark?.notes?.keyPair === keyPair &&
      `The key pair ${printable(keyPair)} has left the spec and can still log in to ${vm.name}. Declare another, which rebuilds it.`,
  ].filter((warning) => warning !== false);
}

/** What only an operator's own policy would let a member do. */
function policyWarnings(
  { vm, guest }: Subject,
  { flavor, networks, isAdmin }: Resolved,
  hasLocalRoot: boolean,
): string[] {
  const choosing = (vm.networks ?? []).filter((nic, position) => {
    const isMade = guest?.detail.ports[position]?.network_id === networks?.[position]?.id;
    return networks?.[position]?.mayChoose === false && !isMade && (nic.address ?? nic.pool ?? nic.mac ?? nic.ipv6);
  });
  return [
    ...(!guest && hasLocalRoot && flavor.disk === 0 && !isAdmin
      ? [
          `The flavor ${printable(flavor.name)} has no disk, and most clouds then refuse a server that does not boot from a volume. Give ${vm.name} a rootDisk and ${OPTIONS_PATH}.bootFromVolume.`,
        ]
      : []),
    ...choosing.map(
      ({ network }) =>
        `The network ${network} belongs to another project, so most clouds refuse to let ${vm.name} choose its address or MAC there.`,
    ),
  ];
}

export async function resolve(call: Call, request: ResolveRequest<Detail>): Promise<Resolution<Resolved> | Refusal> {
  const { vm, have, inventory } = request;
  const { options, problems } = checkSpec(vm);
  const refuse = collectInto(problems);
  // A server whose build failed is made anew.
  const guest = have && isGuest(have) && !neverRan(have.detail.server) ? have : undefined;
  const warnings = userDataWarnings(vm);
  const subject: Subject = { vm, options, guest, refuse, warn: (message) => void warnings.push(message) };
  if (vm.id !== undefined && vm.id !== have?.id) refuse("id", "Nova assigns ids. To take a server over, use adopt.");
  const [flavors, image, networking, group, { microversion, isAdmin }] = await Promise.all([
    listOnce(call, FLAVORS),
    resolveImage(call, subject),
    resolveNetworking(call, subject),
    resolveGroup(call, subject),
    call.api.access(),
    checkLocation(call, subject, inventory.hosts),
    checkKeyPair(call, subject),
    checkVolumes(call, subject, have),
  ]);

  const server = guest?.detail.server;
  const hasLocalRoot = server ? !bootsFromVolume(server) : !options.bootFromVolume;
  if (!hasLocalRoot && (vm.rootDiskMiB ?? guest?.rootDiskMiB ?? Number.POSITIVE_INFINITY) < roomFor(image) * 1024) {
    refuse("rootDisk", `The image needs at least "${roomFor(image)}GiB".`);
  }
  const [current, note] = [server && flavorOf(server), guest?.mark?.notes?.size];
  const chosen = chooseFlavor({ vm, flavors, current, note, image, hasLocalRoot }, refuse);
  if (chosen && vm.failover) await checkFailover(call, subject, chosen.flavor, image);
  if (!chosen || problems.length > 0) return { refused: problems.sort((a, b) => a.path.localeCompare(b.path)) };

  const [tpm, nextTpm] = [tpmOf(current?.extra_specs), tpmOf(chosen.flavor.extra_specs)];
  const changesTpm = guest && current && tpm !== undefined && tpm !== nextTpm && !isSameFlavor(current, chosen.flavor);
  const resolved: Resolved = {
    ...{ options, ...chosen, imageId: image?.id, ...networking, group, isAdmin },
    dropsTpm: !!changesTpm && (nextTpm !== undefined || !(await imageHasTpm(call, guest))),
    canRebuild: hasLocalRoot || microversion >= VOLUME_BACKED_REBUILD,
    openHosts: inventory.hosts.length > 0 ? inventory.hosts.filter(({ closed }) => !closed).length : undefined,
  };
  warnings.push(...guestWarnings(subject), ...policyWarnings(subject, resolved, hasLocalRoot));
  return { cpus: chosen.flavor.vcpus, memoryMiB: chosen.flavor.ram, hostDiskMiB: 0, warnings, resolved };
}
