import * as z from "zod/mini";
import { printable, suggest } from "../../../base/text.js";
import type { Refusal, Resolution, ResolveRequest } from "../../driver.js";
import { FLAVORS } from "../api/collections.js";
import { type Image, namedSchema } from "../api/wire.js";
import type { Call } from "../connection.js";
import { type Detail, isGuest } from "../read/found.js";
import { bootsFromVolume, neverRan } from "../read/server-state.js";
import { checkSpec } from "./check-spec.js";
import { chooseFlavor, flavorOf, roomFor } from "./choose-flavor.js";
import { findImage, listOnce, pick } from "./look-up.js";
import { resolveNetworking, type Subject } from "./resolve-networking.js";
import { checkLocation, resolveGroup } from "./resolve-placement.js";
import { collectInto, OPTIONS_PATH, type Resolved } from "./resolved.js";

const VOLUME_TYPE_ON_CREATE = 67;
const VOLUME_BACKED_REBUILD = 93;
const VOLUME_TYPES = { service: "volume", path: "/types", key: "volume_types", schema: namedSchema } as const;
const keyPairsSchema = z.array(z.object({ keypair: z.object({ name: z.string() }) }));

async function resolveImage(call: Call, { vm, guest, refuse }: Subject): Promise<Image | undefined> {
  const { mark } = guest ?? {};
  const isAsBuilt = mark?.image === undefined || mark.image === vm.image;
  if (vm.image === undefined) return guest ? undefined : refuse("image", "A new server needs an image.");
  return guest && isAsBuilt ? undefined : findImage(call, vm.image, refuse);
}

async function checkKeyPair({ api, context }: Call, { options: { keyPair }, guest, refuse }: Subject): Promise<void> {
  if (keyPair === undefined || keyPair === guest?.detail.server.key_name) return;
  const path = `/os-keypairs/${encodeURIComponent(keyPair)}`;
  if (await context.once(path, () => api.find("compute", path, "keypair", z.object({})))) return;
  const listed = await context.once("key pairs", () => api.get("compute", "/os-keypairs", "keypairs", keyPairsSchema));
  const names = listed.map(({ keypair }) => keypair.name);
  refuse(`${OPTIONS_PATH}.keyPair`, printable(`This user has no key pair "${keyPair}". ${suggest(keyPair, names)}`));
}

async function checkVolumes(call: Call, { vm, options, guest, refuse }: Subject): Promise<void> {
  const added = (vm.disks ?? []).flatMap(({ name, storage }, index): [string, string | undefined][] =>
    guest?.disks.some((disk) => disk.name === name) ? [] : [[storage ? `disks[${index}].storage` : "storage", storage]],
  );
  const isNewRoot = options.bootFromVolume && !guest;
  const volumes = new Map(isNewRoot ? [...added, ["storage", undefined]] : added);
  if (volumes.size === 0) return;
  if (!(await call.api.offers("volume"))) {
    return refuse(isNewRoot ? `${OPTIONS_PATH}.bootFromVolume` : "disks", "This cloud has no volume service (Cinder).");
  }
  if (isNewRoot && vm.storage && (await call.api.access()).microversion < VOLUME_TYPE_ON_CREATE) {
    refuse("storage", `A root volume's type needs Nova's microversion 2.${VOLUME_TYPE_ON_CREATE} (Stein).`);
  }
  for (const [path, type = vm.storage] of volumes) {
    if (type) pick("volume type", type, await listOnce(call, VOLUME_TYPES), (why) => refuse(path, why));
  }
}

export async function resolve(call: Call, request: ResolveRequest<Detail>): Promise<Resolution<Resolved> | Refusal> {
  const { vm, have, inventory } = request;
  const { options, problems } = checkSpec(vm);
  const refuse = collectInto(problems);
  // A server whose build failed is made anew.
  const guest = have && isGuest(have) && !neverRan(have.detail.server) ? have : undefined;
  const subject = { vm, options, guest, refuse };
  if (vm.id !== undefined && vm.id !== have?.id) refuse("id", "Nova assigns ids. To take a server over, use adopt.");
  const warnings: string[] = [];
  if (!guest && (vm.cloudInit?.dns || vm.cloudInit?.searchDomains)) {
    warnings.push(`Many images ignore cloudInit.dns and searchDomains of ${vm.name}. Set them on the subnet instead.`);
  }
  const [flavors, image, networking, group, { microversion }] = await Promise.all([
    listOnce(call, FLAVORS),
    resolveImage(call, subject),
    resolveNetworking(call, subject),
    resolveGroup(call, subject, warnings),
    call.api.access(),
    checkLocation(call, subject, inventory.hosts),
    checkKeyPair(call, subject),
    checkVolumes(call, subject),
  ]);

  const server = guest?.detail.server;
  const hasLocalRoot = server ? !bootsFromVolume(server) : !options.bootFromVolume;
  if (!hasLocalRoot && (vm.rootDiskMiB ?? guest?.rootDiskMiB ?? Number.POSITIVE_INFINITY) < roomFor(image) * 1024) {
    refuse("rootDisk", `The image needs at least "${roomFor(image)}GiB".`);
  }
  const [current, note] = [server && flavorOf(server), guest?.mark?.notes?.size];
  const chosen = chooseFlavor({ vm, flavors, current, note, image, hasLocalRoot }, refuse);
  if (!chosen || problems.length > 0) return { refused: problems.sort((a, b) => a.path.localeCompare(b.path)) };

  const resolved = {
    ...{ options, ...chosen, imageId: image?.id, ...networking, group },
    canRebuild: hasLocalRoot || microversion >= VOLUME_BACKED_REBUILD,
    openHosts: inventory.hosts.length > 0 ? inventory.hosts.filter(({ closed }) => !closed).length : undefined,
  };
  return { cpus: chosen.flavor.vcpus, memoryMiB: chosen.flavor.ram, hostDiskMiB: 0, warnings, resolved };
}
