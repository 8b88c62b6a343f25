import type { Findings } from "./findings.js";
import type { Subject } from "./match.js";

/**
 * Decides which VMs take their image from the fleet's `images`. One that was built when its image's name meant an
 * image of the platform keeps that: declaring where the name comes from must not re-image it.
 */
export function settleImages(
  subjects: readonly Subject[],
  canStore: (driver: string) => boolean,
  findings: Findings,
): void {
  for (const { vm, have, platform } of subjects) {
    if (!vm.imageSource) continue;
    const { name } = vm.imageSource;
    if (have?.mark?.image === name) {
      Object.assign(vm, { image: name, imageSource: undefined });
      findings.warnings.add(
        `VMs that were built from the platform's own image "${name}" keep it. To re-image them, give the entry of images another name.`,
      );
    } else if (!canStore(platform.name)) {
      const message = `The driver "${platform.name}" cannot store images by URL. Name an image that its platform has.`;
      findings.refuse(vm, "image", message, "unsupported");
    }
  }
}
