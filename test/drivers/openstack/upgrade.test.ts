import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { startProject } from "./project.js";

// What the real control plane listed after the first release had applied this fleet.
const { fleet, project } = JSON.parse(readFileSync(new URL("fixtures/first-release.json", import.meta.url), "utf8"));

it("plans no step for a fleet that the first release built, and no restart for a new tag", async () => {
  const { cluster } = await startProject(project);
  expect(await cluster.plan(fleet)).toMatchObject({ steps: [], blocked: [], warnings: [] });
  const { steps } = await cluster.plan({ ...fleet, defaults: { ...fleet.defaults, tags: ["new"] } });
  expect(steps).toMatchObject(Array(2).fill({ impact: "none", changes: [{ field: "tags" }] }));
});
