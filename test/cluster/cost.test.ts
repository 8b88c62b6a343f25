import { createCluster, memoryStore } from "drover";
import { memoryDriver } from "drover/testing";
import { expect, it } from "vitest";
import { remoteStore } from "../../src/identity/stores/remote.js";
import { countingReads } from "../support/reads.js";

const hosts = [{ name: "a", cpus: 4096, memory: "8TiB" }];
const vm = { image: "debian", networks: [{ network: "br0", pool: "lan" }] };
const fleet = (name: string, count: number) => ({ name, groups: [{ name, count, vm }] });

function setUp() {
  const { store, reads } = countingReads(memoryStore());
  const lab = memoryDriver({ hosts });
  const open = () => createCluster({ drivers: [lab], store, pools: { lan: { cidr: "198.18.0.0/16" } } });
  const readsOf = async (call: "plan" | "apply", declared) => {
    reads.count = 0;
    expect((await open()[call](declared)).steps).toEqual([]);
    return reads.count;
  };
  return { store, open, readsOf };
}

it("an empty plan or apply reads a few entries for many VMs, and as few for one VM beside them", async () => {
  const { open, readsOf, store } = setUp();
  await open().apply(fleet("one", 1));
  const alone = [await readsOf("plan", fleet("one", 1)), await readsOf("apply", fleet("one", 1))];
  await open().apply(fleet("big", 200));
  expect([await readsOf("plan", fleet("one", 1)), await readsOf("apply", fleet("one", 1))]).toEqual(alone);
  expect(await readsOf("plan", fleet("big", 200))).toBeLessThan(20);
  expect(await readsOf("apply", fleet("big", 200))).toBeLessThan(40);

  await open().destroy("big");
  expect((await store.list("summaries/")).filter(({ key }) => key.includes("big"))).toEqual([]);
});

it("listing VMs looks at each guest as often among many fleets as among few", async () => {
  const looksAtEach = async (fleets: number) => {
    const [lab, store] = [memoryDriver({ hosts }), memoryStore()];
    for (let n = 0; n < fleets; n++)
      await createCluster({ drivers: [lab], store }).apply({
        name: `f${n}`,
        vms: [{ name: `v${n}`, image: "debian" }],
      });
    let looks = 0;
    const counted = (mark) => new Proxy(mark, { get: (...args) => ++looks && Reflect.get(...args) });
    const observe = async (context) => {
      const seen = await lab.observe(context);
      return { ...seen, found: seen.found.map((guest) => ({ ...guest, mark: counted(guest.mark) })) };
    };
    expect(await createCluster({ drivers: [{ ...lab, observe }], store }).vms()).toHaveLength(fleets);
    return looks / fleets;
  };
  expect(await looksAtEach(40)).toBeLessThan(1.5 * (await looksAtEach(4)));
});

it("has only so many VMs under way at once, however many groups there are", async () => {
  const cluster = setUp().open();
  let [underWay, most] = [0, 0];
  cluster.on("step:start", () => (most = Math.max(most, ++underWay)));
  cluster.on("step:end", () => underWay--);
  const groups = Array.from({ length: 15 }, (_, n) => ({ name: `g${n}`, count: 100, vm: { image: "debian" } }));
  expect((await cluster.apply({ name: "shop", groups })).vms).toHaveLength(1500);
  expect(most).toBe(1100);
});

it("a plan does not read the marker that each other fleet's finished apply leaves in an object store", async () => {
  const objects = new Map<string, { content: string; tag: string }>();
  let [reads, tags] = [0, 0];
  const open = () =>
    remoteStore({
      ...{ name: "the bucket", timeoutMs: 1000, callsAtOnce: 16, listsTags: true, subject: String },
      read: async (path) => (++reads ? objects.get(path) : undefined),
      list: async (folder) => ({
        items: [...objects].flatMap(([path, { tag }]) => (path.startsWith(folder) ? [{ path, tag }] : [])),
      }),
      write: async ({ path, over, text }) =>
        objects.get(path)?.tag === over && Boolean(objects.set(path, { content: text, tag: String(++tags) })),
      close: async () => {},
    });
  const drivers = [memoryDriver({ hosts })];
  const single = (n: number) => ({ name: `f${n}`, vms: [{ name: `v${n}`, image: "debian" }] });
  for (let n = 0; n < 50; n++) await createCluster({ drivers, store: open() }).apply(single(n));
  reads = 0;
  expect((await createCluster({ drivers, store: open() }).plan(single(0))).steps).toEqual([]);
  expect(reads).toBeLessThan(25);
});
