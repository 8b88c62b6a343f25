import { readFileSync } from "node:fs";
import { memoryStore } from "drover";
import { decodeMark, encodeMark } from "drover/driver";
import { expect, it } from "vitest";
import { openBooks } from "../../src/cluster/books.js";
import { actions, failure, setUp } from "../support/cluster.js";

// What version 1 wrote. Every later release must open it as it is, so the file never changes.
const saved = JSON.parse(readFileSync(new URL("fixtures/version-1.json", import.meta.url), "utf8"));

async function restore(entries = saved.store) {
  const store = memoryStore();
  for (const [key, value] of Object.entries(entries)) await store.compareAndSwap(key, undefined, value as never);
  const context = setUp({}, { store });
  const driving = { clock: context.clock, beforeWrite() {} } as never;
  for (const { mark, ...vm } of saved.vms) {
    context.lab.add(vm);
    const found = (await context.lab.observe(driving)).found.find(({ id }) => id === vm.id)!;
    await context.lab.writeMark(found, (decodeMark(mark) as { mark: never }).mark, driving);
  }
  return { ...context, store };
}

it("marks of version 1 open whole", () => {
  expect(saved.marks.length).toBeGreaterThan(2);
  for (const text of saved.marks)
    expect(JSON.parse(encodeMark((decodeMark(text) as { mark: never }).mark))).toEqual(JSON.parse(text));
});

it("records of version 1 open whole", async () => {
  const books = openBooks((await restore()).store);
  const sets = {
    "fleets/vms/": books.vms(),
    "fleets/state/": books.fleets,
    "cluster/reservations/": books.reservations,
    "cluster/cordons/": books.cordons,
    "cluster/maintenance/patch/": books.maintenance("patch"),
    "cluster/disowned/": books.disowned,
    "cluster/values/": books.values,
  };
  for (const [prefix, set] of Object.entries(sets)) {
    const written = Object.entries<{ data: unknown }>(saved.store).filter(([key]) => key.startsWith(prefix));
    expect(written.length).toBeGreaterThan(0);
    expect(Object.fromEntries(await set.list())).toEqual(
      Object.fromEntries(written.map(([key, { data }]) => [key.slice(prefix.length), data])),
    );
  }
});

it("a fleet applied by version 1 has no changes, and its saved plan still runs", async () => {
  const { cluster, vm } = await restore();
  expect(await cluster.plan(saved.fleet)).toMatchObject({ steps: [], blocked: [] });
  expect(actions(await cluster.apply(saved.nextFleet, { plan: saved.plan }))).toEqual(actions(saved.plan));
  expect(vm("web-1").cpus).toBe(2);
});

it.each([
  ["newer-format", { format: 3, data: {} }],
  ["damaged-data", { format: 1, data: { keys: 3 } }],
])("a record that gives %s is named and left as it is", async (code, value) => {
  const key = Object.keys(saved.store).find((it) => it.startsWith("fleets/vms/"))!;
  const { cluster, store } = await restore({ ...saved.store, [key]: value });
  expect(await failure(cluster.apply(saved.nextFleet))).toMatchObject({ code, message: expect.stringContaining(key) });
  expect((await store.get(key))?.value).toEqual(value);
});

it("fields of a later release survive an apply that changes the VM, in its mark and in its record", async () => {
  const { cluster, store, lab, clock } = await restore();
  const driving = { clock, beforeWrite() {} } as never;
  const web = async () => (await lab.observe(driving)).found.find(({ name }) => name === "web-1")!;
  const found = await web();
  await lab.writeMark(
    found,
    { ...found.mark, colour: "red", rules: { ...found.mark!.rules, zone: "a" } } as never,
    driving,
  );
  const key = `fleets/vms/${saved.fleet.name}/${found.mark!.uid}`;
  const { version, value } = (await store.get(key))! as { version: string; value: { data: object } };
  await store.compareAndSwap(key, version, { format: 2, signed: "x", data: { ...value.data, rack: 7 } });

  await cluster.apply(saved.nextFleet);
  expect(await web()).toMatchObject({ cpus: 2, mark: { colour: "red", rules: { zone: "a" } } });
  const data = { cpus: 2, rack: 7, mark: { colour: "red" } };
  expect((await store.get(key))?.value).toMatchObject({ format: 2, signed: "x", data });
});
