import { describe, expect, it, onTestFinished, vi } from "vitest";
import { systemClock } from "../../src/base/clock.js";
import { DroverError } from "../../src/base/errors.js";
import { loadPeer } from "../../src/identity/stores/on-demand.js";
import { postgresStore } from "../../src/identity/stores/postgres/index.js";
import { type Fetched, remoteStore, type Server } from "../../src/identity/stores/remote.js";
import { s3Store } from "../../src/identity/stores/s3/index.js";
import { storeConformance } from "../../src/testing/store-conformance.js";

function memoryServer(): Server {
  const documents = new Map<string, Fetched>();
  return {
    name: "a map",
    timeoutMs: 60_000,
    callsAtOnce: 8,
    subject: (path) => path,
    read: async (path) => documents.get(path),
    list: async (folder) => ({
      items: [...documents.keys()].flatMap((path) => (path.startsWith(folder) ? { path } : [])),
    }),
    async write({ path, over, text, version }) {
      if (documents.get(path)?.tag !== over) return false;
      documents.set(path, { content: text, tag: version });
      return true;
    },
    close: async () => undefined,
  };
}

const reset = (): DroverError => new DroverError("store-failed", "reset", { retryable: true });

/** A store whose first write goes wrong as `mishap` says, and another runner's sound view of the same server. */
function withMishap(
  mishap: (send: () => Promise<boolean>, overwrite: (times: number) => Promise<void>) => Promise<boolean>,
) {
  const server = memoryServer();
  const other = remoteStore(server);
  const overwrite = async (times: number): Promise<void> => {
    for (let time = 0; time < times; time++) await other.compareAndSwap("k", (await other.get("k"))?.version, "theirs");
  };
  const write = vi.fn(server.write).mockImplementationOnce((...call) => mishap(() => server.write(...call), overwrite));
  return { store: remoteStore({ ...server, write }), other, write };
}

describe("a store across a network", () => {
  for (const { name, run } of storeConformance(() => remoteStore(memoryServer()))) it(name, run);

  it.each([0, 1, 16])("finds that a write whose reply was lost took effect, under %i later ones", async (later) => {
    const { store, write } = withMishap(async (send, overwrite) => {
      await send();
      await overwrite(later);
      throw reset();
    });
    expect(await store.compareAndSwap("k", undefined, "ours")).toBe(true);
    expect(write).toHaveBeenCalledOnce();
  });

  it("finds that a delete whose reply was lost took effect", async () => {
    const { store, other } = withMishap((send) => send().then(() => Promise.reject(reset())));
    await other.compareAndSwap("k", undefined, 1);
    expect(await store.compareAndSwap("k", (await other.get("k"))?.version, undefined)).toBe(true);
  });

  it("sends a write again if it never arrived", async () => {
    const { store } = withMishap(() => Promise.reject(reset()));
    expect(await store.compareAndSwap("k", undefined, "ours")).toBe(true);
    expect(await store.get("k")).toMatchObject({ value: "ours" });
  });

  it("spreads the pauses of calls that failed together", async () => {
    const sleep = vi.spyOn(systemClock, "sleep").mockResolvedValue();
    onTestFinished(() => sleep.mockRestore());
    for (const _ of Array(5)) await withMishap(() => Promise.reject(reset())).store.compareAndSwap("k", undefined, 1);
    expect(new Set(sleep.mock.calls.map(([ms]) => ms)).size).toBe(5);
  });

  it("reports a lost race if another write came first, even with the same value", async () => {
    const { store } = withMishap((_, overwrite) => overwrite(1).then(() => Promise.reject(reset())));
    expect(await store.compareAndSwap("k", undefined, "theirs")).toBe(false);
  });

  it("is not misled by a proxy that sends a write twice", async () => {
    const { store } = withMishap((send) => send().then(send));
    expect(await store.compareAndSwap("k", undefined, "ours")).toBe(true);
  });

  it("admits that it cannot tell once the history has moved on", async () => {
    const { store } = withMishap(async (send, overwrite) => {
      await send();
      await overwrite(17);
      throw reset();
    });
    await expect(store.compareAndSwap("k", undefined, 1)).rejects.toMatchObject({ outcomeUnknown: true });
  });

  it("does not let a write that arrives late bring back a deleted key", async () => {
    let late = async (): Promise<boolean> => true;
    const { store } = withMishap((send) => {
      late = send;
      return Promise.reject(reset());
    });
    await store.compareAndSwap("k", undefined, 1);
    await store.compareAndSwap("k", (await store.get("k"))?.version, undefined);
    expect(await late()).toBe(false);
  });

  it("does not act on a read that others have since made stale", async () => {
    const server = memoryServer();
    const [store, other] = [remoteStore(server), remoteStore(server)];
    await store.get("k");
    await other.compareAndSwap("k", undefined, 1);
    const { version } = (await store.get("k"))!;
    await other.compareAndSwap("k", version, undefined);
    expect(await store.compareAndSwap("k", version, 2)).toBe(false);

    await store.get("k");
    await other.compareAndSwap("k", undefined, 3);
    await other.compareAndSwap("k", (await other.get("k"))?.version, undefined);
    expect(await store.compareAndSwap("k", undefined, 4)).toBe(true);
  });

  it("adds one listener to a signal that many calls share", async () => {
    const [store, { signal }] = [remoteStore(memoryServer()), new AbortController()];
    const listen = vi.spyOn(signal, "addEventListener");
    await Promise.all(Array.from({ length: 50 }, (_, key) => store.compareAndSwap(`${key}`, undefined, 1, { signal })));
    expect(listen).toHaveBeenCalledOnce();
  });
});

describe("the configuration of a store", () => {
  it("says how to install a client that is missing", async () => {
    const name = "a-package-that-is-not-installed";
    await expect(loadPeer(name, "s3Store", () => import(name))).rejects.toMatchObject({
      code: "missing-dependency",
      message: expect.stringContaining(`npm install ${name}`),
    });
  });

  it("gets every fault at once, without its secrets", () => {
    const s3 = () => s3Store({ bucket: "s3://state/x", endpoint: "http://me:hunter2@localhost", prefx: "" } as never);
    expect(s3).toThrow(/3 problems[\s\S]*bucket:[\s\S]*endpoint:[\s\S]*Did you mean "prefix"/);
    expect(s3).not.toThrow(/hunter2/);
    expect(() => postgresStore({ table: 'x"; drop', port: 0 })).toThrow(/2 problems/);
    expect(() => s3Store({ bucket: "b", region: "r", client: { send() {} } })).toThrow(/brings its own/);
  });
});
