import { DroverError } from "../../base/errors.js";
import type { FoundImage, ImageCapability } from "../../drivers/capabilities.js";
import type { Wanted } from "../../drivers/driver.js";
import { accessTo } from "./access.js";
import { IMAGE_SIZE_MIB } from "./build.js";
import type { Hardware } from "./hardware.js";

/** By id. */
export type StoredImages = Map<string, FoundImage>;

/** An image lies beside the VM's disks: once on shared storage, or else on each host. */
function placeOf(hardware: Hardware, { vm }: Wanted, host: string | null): Pick<FoundImage, "id" | "host"> {
  const isShared = hardware.isShared(vm.storage);
  return { id: `${isShared ? vm.storage : host}/${vm.imageSource?.checksum}`, host: isShared ? null : host };
}

export function assertImageStored(hardware: Hardware, images: StoredImages, want: Wanted, host: string | null): void {
  const { imageSource } = want.vm;
  if (imageSource && !images.has(placeOf(hardware, want, host).id))
    throw new DroverError("not-found", `The image "${imageSource.name}" is not on ${host}.`);
}

export function createImages(hardware: Hardware, images: StoredImages): ImageCapability {
  const { reach } = accessTo(hardware);

  function neededBy({ checksum, host }: FoundImage): string | undefined {
    const [silent] = hardware.unreachable;
    if (host === null && silent !== undefined) return `${silent}, which does not answer`;
    return [...hardware.machines].find(
      (machine) =>
        !machine.isHusk &&
        (hardware.hasShared(machine) ? host === null : host === machine.host) &&
        [machine.build.image, machine.earlier?.image].includes(checksum),
    )?.name;
  }

  return {
    list: async () =>
      [...images.values()]
        .filter(({ host }) => !hardware.unreachable.has(host ?? ""))
        .map((image) => ({ ...image, neededBy: neededBy(image) })),
    async ensure({ checksum }, want, fetch, context) {
      const place = placeOf(hardware, want, want.host);
      reach(want.host ?? "");
      if (images.has(place.id)) return;
      const file = hardware.options.fetchImages ? await fetch() : undefined;
      context.beforeWrite();
      const sizeMiB = file ? Math.ceil(file.bytes / 2 ** 20) : IMAGE_SIZE_MIB;
      images.set(place.id, { ...place, checksum, sizeMiB, createdAt: new Date(hardware.clock.now()).toISOString() });
    },
    async remove(image, context) {
      context.beforeWrite();
      reach(image.host ?? "");
      const user = neededBy(image);
      if (user !== undefined) throw new DroverError("busy", `The image ${image.id} is needed by ${user}.`);
      images.delete(image.id);
    },
  };
}
