import { describe, it } from "vitest";
import { storeConformance } from "../../../src/testing/store-conformance.js";
import { openStore } from "./open-store.js";
import { freshPlace } from "./places.js";

describe.each(["s3", "ceph", "postgres", "pgbouncer"] as const)("the %s store", (type) => {
  for (const { name, run } of storeConformance(() => openStore(freshPlace(type)))) it(name, run);
});
