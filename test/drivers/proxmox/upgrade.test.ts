import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { lab } from "./support.js";

it("plans no step for a fleet that the first release built, and later changes only what is asked", async () => {
  const { fleet, guests, volumes } = JSON.parse(
    readFileSync(new URL("fixtures/first-release.json", import.meta.url), "utf8"),
  );
  const { pve, cluster, reach } = await lab({ templates: [] });
  for (const { vmid, node, status, config } of guests) pve.cluster.claim(vmid, node, config).status = status;
  pve.cluster.volumes = volumes;
  pve.cluster.files.add("nfs:snippets/meta.yaml");
  const settings = () => pve.truth().map(({ config: { description: _mark, memory: _memory, ...rest } }) => rest);
  const before = settings();

  expect(await cluster.plan(fleet)).toMatchObject({ steps: [], blocked: [], warnings: [] });
  await reach({ ...fleet, defaults: { memory: "2GiB" } });
  expect(settings()).toEqual(before);
});
