import { DroverError } from "../../../base/errors.js";
import { assertOwned } from "../../ownership.js";
import type { Site } from "../connect/site.js";
import { type Domain, isActive, isRunning, readDomain } from "../domain/domain.js";
import { findCopies } from "../observe/copies.js";
import type { LibvirtFound } from "../observe/found.js";

/** The domain as it is now, for a call that does not change it. It follows a guest that has migrated. */
export async function locate(site: Site, have: LibvirtFound): Promise<Domain> {
  const here = await readDomain(site.on(have.host), have.id);
  const hasLeft = !here || (!isActive(here) && have.state !== "stopped");
  const domain = (hasLeft && (await findCopies(site, have.id)).answers.find(isRunning)) || here;
  if (!domain) throw new DroverError("not-found", `${have.name} is no longer on ${have.host}.`);
  // A change by another runner is no reason not to read.
  const mark = have.mark && { ...have.mark, generation: Number.POSITIVE_INFINITY };
  assertOwned({ ...have, ...(mark && { mark }) }, domain);
  return domain;
}
