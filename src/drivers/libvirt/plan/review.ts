import type { Difference } from "../../diff.js";
import type { Intent, Review } from "../../driver.js";
import type { Site } from "../connect/site.js";
import { type Domain, readDomain } from "../domain/domain.js";
import { readSnapshots } from "../domain/snapshots.js";
import type { Detail } from "../observe/found.js";
import { keepsNetwork, needsSeed, readEarlierSeed } from "../seed/earlier.js";
import { blockedGrowth } from "../snapshots/growth.js";
import { differencesOf, needsRestart } from "./diff.js";
import type { Resolved, Want } from "./resolve.js";

const ADDRESS_WITH_PREFIX = /[\da-f]*[.:][\da-f.:]+(?=\/[1-9])/gi;

/** What a new seed would take from a guest that someone else set up. */
async function reviewSeed(
  domain: Domain,
  want: Want,
  differences: readonly Difference[],
  review: Review,
): Promise<void> {
  const { vm, nics } = want;
  const earlier = await readEarlierSeed(domain);
  if (!nics && earlier.targets.length > 0 && earlier.files.size === 0) {
    const message =
      "It needs a new seed, and Drover cannot read the network settings in the one that it has (only ISO files with Joliet names). Declare its networks too.";
    review.refused.push({ path: vm.key, message });
  } else if (!nics && earlier.targets.length === 0) {
    review.warnings.push(
      `${vm.name} has no seed in a pool that Drover could take its network settings from. With a new one, cloud-init falls back to DHCP. If it has a static address, declare its networks too.`,
    );
  } else if (earlier.isForeign && !keepsNetwork(earlier, want, differences)) {
    const declared = nics?.flatMap(({ address, ipv6 }) => [address, ipv6?.address]);
    const found = String(earlier.files.get("network-config") ?? "").match(ADDRESS_WITH_PREFIX) ?? [];
    const dropped = [...new Set(found)].filter((address) => !declared?.includes(address));
    const which = dropped.length > 0 ? ` That drops ${dropped.join(", ")}.` : "";
    review.warnings.push(
      `The declared networks replace all the network settings that ${vm.name} was adopted with.${which}`,
    );
  }
}

async function reviewChange(site: Site, { have, want }: Intent<Detail, Resolved>, review: Review): Promise<void> {
  const { vm, nics } = want;
  const differences = have && !have.detail.isShell ? differencesOf(have, want) : undefined;
  const isSeeded = differences?.some(({ kind }) => kind === "cloudInit") ?? true;
  if (
    isSeeded &&
    vm.cloudInit?.searchDomains?.length &&
    !vm.cloudInit.dns?.length &&
    !nics?.some(({ dns }) => dns?.length)
  ) {
    review.warnings.push(
      `${vm.name} has search domains but no name servers. Unless its image uses netplan, cloud-init drops them: declare cloudInit.dns too.`,
    );
  }
  if (have && differences) review.refused.push(...(await blockedGrowth(site, have, differences)));
  const domain =
    have && differences && needsRestart(have, want, differences) && (await readDomain(site.on(have.host), have.id));
  if (!domain) return;
  if (needsSeed(domain, want, differences)) await reviewSeed(domain, want, differences, review);
  if (!differences.some(({ kind }) => kind === "image" || kind === "disk-removed")) return;
  const names = (await readSnapshots(domain)).map(({ ref }) => ref.name).sort();
  if (names.length > 0) {
    review.warnings.push(
      `The disks that ${vm.name} gives up stay in their pool for as long as its snapshots need them: ${names.join(", ")}.`,
    );
  }
}

/** The checks that are worth their reads only for a VM that is to be changed. */
export async function review(site: Site, work: readonly Intent<Detail, Resolved>[]): Promise<Review> {
  const reviews = await Promise.all(
    work.map(async (intent) => {
      const own: Review = { refused: [], warnings: [] };
      await reviewChange(site, intent, own);
      return own;
    }),
  );
  return { refused: reviews.flatMap(({ refused }) => refused), warnings: reviews.flatMap(({ warnings }) => warnings) };
}
