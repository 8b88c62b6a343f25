import type { Step } from "drover";
import { UNKNOWN } from "drover/resource";
import { expect, it } from "vitest";
import { foreseeVms, toAttributes } from "../../examples/terraform-provider/resources/vms.js";
import { vm } from "./sample-vm.js";

const prior = { db: toAttributes(vm("db", { address: "192.0.2.2" })), dhcp: toAttributes(vm("dhcp")) };

const step = (action: Step["action"], key: string, ...fields: string[]) =>
  ({ action, key, changes: fields.map((field) => ({ field, from: "db", to: key })) }) as Step;

function unknownsAfter(...steps: Step[]): Record<string, string> {
  const unknownsOf = (attributes: unknown) => Object.entries(Object(attributes)).filter(([, it]) => it === UNKNOWN);
  const vms = Object.entries(foreseeVms(prior, steps));
  return Object.fromEntries(
    vms.map(([key, it]) => [
      key,
      unknownsOf(it)
        .map(([name]) => name)
        .join(" "),
    ]),
  );
}

it("plans as unknown only what a step may alter", () => {
  expect(unknownsAfter(step("update", "db", "memory"))).toEqual({ db: "host cpus memory_mib flavor", dhcp: "" });
  expect(unknownsAfter(step("update", "db", "networks[0]")).db).toBe("address addresses macs");
  expect(unknownsAfter(step("update", "dhcp", "state")).dhcp).toBe("host state address addresses");
  expect(unknownsAfter(step("migrate", "db", "host"), step("update", "db", "tags")).db).toBe("host tags");
  expect(unknownsAfter(step("replace", "db", "image")).db).toContain(" id ");
});

it("follows a rename, and lists neither a deleted VM nor a spare", () => {
  const steps = [step("create", "spare"), step("update", "pg", "key", "name"), step("delete", "spare")];
  expect(unknownsAfter(...steps, step("delete", "dhcp"))).toEqual({ pg: "name" });
});
