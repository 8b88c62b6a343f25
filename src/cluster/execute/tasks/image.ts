import type { Wanted } from "../../../drivers/calls.js";
import type { ImageFile } from "../../../drivers/capabilities.js";
import type { ImageSource } from "../../../model/image.js";
import { LIMITS } from "../../../model/limits.js";
import type { Member } from "../../../plan/task.js";
import type { Session } from "../../session.js";
import { persist } from "../writes.js";

const REPORT_EVERY_BYTES = 2 ** 20;

async function fetchImage({ runtime, signal }: Session, source: ImageSource): Promise<ImageFile> {
  const cache = await import("../../../images/cache.js");
  let reported = Number.NEGATIVE_INFINITY;
  const progress = (done: number, total: number): void => {
    if (done !== total && Math.abs(done - reported) < REPORT_EVERY_BYTES) return;
    reported = done;
    runtime.events.emit("download", { image: source.name, done, total });
  };
  const mostBytes = (source.maxMiB ?? LIMITS.imageMiB) * 2 ** 20;
  return cache.fetchImage({ source, mostBytes, signal, progress }, runtime.settings.imageCache);
}

/** Puts an image of the fleet's `images` where the VM needs it. All VMs of an operation share one download. */
export async function ensureImage(session: Session, member: Member, want: Wanted): Promise<void> {
  const source = want.vm.imageSource;
  if (!source) return;
  await persist(session, member, () =>
    session.write(member, "the image", async (driver, context) => {
      const fetch = (): Promise<ImageFile> =>
        session.once(`image ${source.checksum}`, () => fetchImage(session, source));
      await driver.capabilities?.images?.ensure(source, want, fetch, context);
    }),
  );
}
