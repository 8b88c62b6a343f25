import { randomBytes } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { createCluster, formatResult, memoryStore } from "drover";
import { memoryDriver } from "drover/testing";
import { describe, expect, it, onTestFinished } from "vitest";
import { folderWith } from "../embed/folder.js";
import { actions, failure } from "../support/cluster.js";
import { checksumOf, serveImage } from "../support/image-server.js";

const disk = Buffer.concat([
  Buffer.from("boot"),
  Buffer.alloc(200_000),
  Buffer.from("data".repeat(1000)),
  Buffer.alloc(70_000),
]);
const fixture = (name: string) => readFileSync(new URL(`fixtures/${name}`, import.meta.url));

function qcow2(edit: (header: Buffer) => void): Buffer {
  const header = Buffer.alloc(1024);
  header.write("514649fb00000003", "hex");
  edit(header);
  return header;
}

function setUp(imageCache = folderWith()) {
  const lab = memoryDriver({
    fetchImages: true,
    hosts: ["a", "b", "c"].map((name) => ({ name, cpus: 8, memory: "8GiB" })),
  });
  const store = memoryStore();
  const cluster = createCluster({ drivers: [lab], store, imageCache });
  onTestFinished(() => cluster.close());
  return { lab, store, cluster, imageCache, cached: () => readdirSync(imageCache) };
}

const fleetOf = ({ url, checksum, maxSize }: { url: string; checksum: string; maxSize?: string }, count = 3) => ({
  name: "shop",
  images: { debian: { url, checksum, maxSize } },
  groups: [{ name: "web", count, vm: { image: "debian" } }],
});

describe("an image by URL", () => {
  it.each([
    ["plain", disk],
    ["gzip", gzipSync(disk)],
    ["xz", fixture("disk.xz")],
    ["xz in two streams", fixture("two-streams.xz")],
    ["zstd", fixture("disk.zst")],
  ])("is downloaded once for three hosts, and unpacked: %s", async (_, bytes) => {
    const { cluster, cached, imageCache } = setUp();
    const served = await serveImage(bytes);
    const downloads: object[] = [];
    cluster.on("download", (event) => downloads.push(event));
    await cluster.plan(fleetOf(served));
    expect(served.ranges).toEqual([]);

    await cluster.apply(fleetOf(served));
    expect(served.ranges).toHaveLength(1);
    expect(cached().map((name) => checksumOf(readFileSync(join(imageCache, name))))).toEqual([checksumOf(disk)]);
    expect(downloads.at(-1)).toEqual({ image: "debian", done: bytes.length, total: bytes.length });
    expect((await cluster.images.list()).map(({ host }) => host).sort()).toEqual(["a", "b", "c"]);

    await setUp(imageCache).cluster.apply(fleetOf(served));
    expect(served.ranges).toHaveLength(1);
  });

  it.each(["by the same apply", "by hand meanwhile"])("follows a VM that is moved %s", async (how) => {
    const { cluster, lab } = setUp();
    const served = await serveImage(disk);
    const fleet = (image: string, host?: string, rollout = {}) => ({
      ...fleetOf(served),
      groups: [{ name: "web", count: 1, vm: { image, placement: { host } }, rollout }],
    });
    await cluster.apply(fleet("older", "a"));
    const before = () => lab.move("web-1", "b");
    const next = how === "by the same apply" ? fleet("debian", "b") : fleet("debian", undefined, { before });
    await cluster.apply(next, { allowDataLoss: true });
    expect(lab.truth()).toMatchObject([{ host: "b", image: served.checksum }]);
  });

  it("resumes after a cut, follows a redirect, and discards the start of other bytes", async () => {
    const bytes = randomBytes(300_000);
    const first = setUp().cluster;
    const served = await serveImage(bytes, ({ url }, response, count) => {
      if (url === "/disk") return response.writeHead(302, { location: "/mirror" }).end();
      if (count > 2) return false;
      first.on("download", () => response.destroy());
      response.writeHead(200, { "content-length": bytes.length }).write(bytes.subarray(0, 1000));
      return true;
    });
    await first.apply(fleetOf(served, 1));
    expect(served.ranges.at(-1)).toBe("bytes=1000-");

    const { cluster, imageCache, cached } = setUp();
    const stem = served.checksum.replace(":", "-");
    writeFileSync(join(imageCache, `${stem}.part`), "something else");
    await cluster.apply(fleetOf(served, 1));
    expect([served.ranges.slice(-3), cached()]).toEqual([["bytes=14-", undefined, undefined], [`${stem}.img`]]);
  });

  it.each([
    ["a wrong checksum", disk, { checksum: `sha256:${"0".repeat(64)}` }, `has the checksum ${checksumOf(disk)}`],
    ["an error page", Buffer.from("\n<!DOCTYPE html><title>Sign in</title>"), {}, "is a web page"],
    [
      "an archive past the limit",
      gzipSync(Buffer.alloc(2 ** 21)),
      { maxSize: "1MiB" },
      "unpacks to more than the limit of 1MiB",
    ],
    ["a download past the limit", Buffer.alloc(2 ** 21), { maxSize: "1MiB" }, "is larger than the limit of 1MiB"],
    ["a backing file", gzipSync(qcow2((it) => it.writeBigUInt64BE(512n, 8))), {}, "depends on another file"],
    ["a data file", qcow2((it) => it.writeBigUInt64BE(4n, 72)), {}, "depends on another file"],
    ["a damaged xz", fixture("disk.xz").subarray(0, 100), {}, "cannot be unpacked"],
    ["a damaged zstd", fixture("disk.zst").subarray(0, 30), {}, "cannot be unpacked"],
    ["a damaged gzip", gzipSync(disk).subarray(0, 100), {}, "cannot be unpacked"],
  ])("with %s is refused, and leaves nothing", async (_, bytes, more, text) => {
    const { cluster, lab, store, cached } = setUp();
    expect((await failure(cluster.apply(fleetOf({ ...(await serveImage(bytes)), ...more })))).message).toContain(text);
    expect([lab.truth(), cached(), await store.list("fleets/vms/"), await cluster.images.list()]).toEqual([
      [],
      [],
      [],
      [],
    ]);
  });

  it("sends the URL's login, and keeps it and the query out of errors", async () => {
    let login;
    const served = await serveImage(disk, ({ headers }, response) => {
      login = headers.authorization;
      return response.writeHead(404).end();
    });
    const url = `${served.url.replace("//", "//me:hunter2@")}?token=hunter2`;
    const { message, result } = await failure(setUp().cluster.apply(fleetOf({ ...served, url }, 1)));
    expect([login, message]).toEqual([`Basic ${btoa("me:hunter2")}`, expect.stringContaining("answered 404")]);
    expect(message + JSON.stringify(result)).not.toContain("hunter2");
  });

  it("is known by its checksum, and stops no VM before its successor has arrived", async () => {
    const { cluster, lab } = setUp();
    const served = await serveImage(disk);
    await cluster.apply(fleetOf(served, 1));
    expect(
      (await cluster.plan(fleetOf({ url: `${served.url}2`, checksum: served.checksum.toUpperCase() }, 1))).steps,
    ).toEqual([]);

    const other = fleetOf({ ...served, checksum: `sha256:${"1".repeat(64)}` }, 1);
    expect(actions(await cluster.plan(other))).toEqual(["replace web-1"]);
    const before = lab.truth();
    await failure(cluster.apply(other, { allowDataLoss: true }));
    expect(lab.truth()).toEqual(before);
  });

  it("does not re-image a VM that was built when its name meant the platform's image", async () => {
    const { cluster } = setUp();
    const served = await serveImage(disk);
    await cluster.apply({ ...fleetOf(served, 1), images: undefined });
    const { steps, warnings } = await cluster.apply(fleetOf(served, 2));
    expect([actions({ steps }), warnings]).toEqual([["create web-2"], [expect.stringContaining("keep it")]]);
  });

  it("is refused in the plan by a driver that cannot store it", async () => {
    const drivers = [{ ...setUp().lab, capabilities: {} }];
    const fleet = fleetOf(await serveImage(disk));
    expect(await failure(createCluster({ drivers, store: memoryStore() }).plan(fleet))).toMatchObject({
      code: "unsupported",
    });
  });
});

describe("prune", () => {
  it("removes only the copies that no disk needs", async () => {
    const { cluster, lab } = setUp();
    const served = await serveImage(disk);
    await cluster.apply(fleetOf(served));
    await cluster.apply(fleetOf(served, 1), { allowDataLoss: true });
    expect((await cluster.images.prune({ dryRun: true })).removed).toHaveLength(2);
    expect(await cluster.images.list()).toHaveLength(3);
    expect(formatResult(await cluster.images.prune({ note: "weekly" }))).toContain("Removed 2, keeping");
    expect((await cluster.history()).at(-1)).toMatchObject({ operation: "images.prune", note: "weekly" });
    expect(await cluster.images.list()).toMatchObject([{ host: lab.truth()[0]!.host, neededBy: "web-1" }]);
  });

  it("spares an image that a running apply is about to use", async () => {
    const { cluster, lab } = setUp();
    let pruned;
    lab.intercept(async (call, next) => {
      if (call.op === "converge" && !call.capability) pruned = await cluster.images.prune();
      return next();
    });
    await cluster.apply(fleetOf(await serveImage(disk), 1));
    expect(pruned).toMatchObject({ removed: [], kept: [{ neededBy: "an operation that is under way" }] });
  });
});
