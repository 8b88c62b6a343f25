import type { ConformanceCheck } from "../conformance-check.js";
import { basicChecks } from "./basics.js";
import { capabilityChecks } from "./capabilities.js";
import { estateChecks } from "./estate.js";
import type { DriverConformanceOptions } from "./options.js";
import { Trial } from "./trial.js";

/**
 * The checks that every driver must pass, for any test runner. Each makes one VM in a fleet of its own, and deletes it.
 *
 * @example
 * ```ts
 * import { test } from "node:test";
 * import type { Driver } from "drover/driver";
 * import { driverConformance } from "drover/testing";
 * declare function driver(): Driver;
 *
 * const checks = driverConformance({ driver, vm: { image: "v1", memory: "512MiB" }, larger: { memory: "1GiB" } });
 * for (const { name, run } of checks) test(name, run);
 * ```
 */
export function driverConformance(options: DriverConformanceOptions): ConformanceCheck[] {
  const checks = [...basicChecks(options), ...estateChecks(options), ...capabilityChecks(options)];
  return checks
    .filter(({ applies = true }) => applies)
    .map(({ name, run: check }) => ({
      name,
      async run() {
        const trial = new Trial(options, await options.driver());
        const tidy = (): Promise<unknown> =>
          trial.cluster.destroy(trial.name, { deleteKeptDisks: true }).finally(() => trial.cluster.close());
        try {
          await check(trial);
        } catch (error) {
          await tidy().catch(() => {});
          throw error;
        }
        await tidy();
      },
    }));
}
