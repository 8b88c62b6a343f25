import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { Store } from "drover";
import { s3Store } from "drover/s3";
import { describe, expect, it, onTestFinished } from "vitest";

interface Habits {
  /** By default, the ETag must come back as it was given. */
  matches?(given: string, tag: string): boolean;
  tagOf?(body: string): string;
  refuse?(headers: IncomingHttpHeaders, body: string): [status: number, code: string] | false;
}

const md5 = (body: string, encoding: "hex" | "base64" = "hex"): string =>
  createHash("md5").update(body).digest(encoding);

/** A stand-in for what the servers of the lab do not do. It gives a function that opens one more store on it. */
async function standIn({ matches = Object.is, tagOf = md5, refuse }: Habits): Promise<() => Store> {
  const objects = new Map<string, { body: string; tag: string }>();
  const server = createServer(async (request, response) => {
    const [{ headers }, body, path] = [request, await text(request), request.url!.split("?")[0]!];
    const fail = (status: number, code: string) =>
      response.writeHead(status).end(`<Error><Code>${code}</Code></Error>`);
    const [old, given] = [objects.get(path), headers["if-match"]];
    if (request.method === "GET")
      return old ? response.writeHead(200, { etag: old.tag }).end(old.body) : fail(404, "NoSuchKey");
    const refusal = refuse?.(headers, body);
    if (refusal) return fail(...refusal);
    if (given ? !old || !matches(given, old.tag) : old) return fail(412, "PreconditionFailed");
    objects.set(path, { body, tag: `"${tagOf(body)}"` });
    return response.end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const endpoint = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  // `$source` is what the AWS SDK leaves on credentials that it has used.
  const credentials = { accessKeyId: "id", secretAccessKey: "secret", $source: { CREDENTIALS_CODE: "e" } };
  return () => s3Store({ bucket: "state", endpoint, credentials });
}

async function createAndUpdate(store: Store, key = "k"): Promise<unknown[]> {
  const created = await store.compareAndSwap(key, undefined, 1);
  const { version } = (await store.get(key))!;
  return [created, await store.compareAndSwap(key, version, 2), await store.compareAndSwap(key, version, 3)];
}

describe("the S3 store", () => {
  it.each<[string, Habits]>([
    ["matches an ETag only without its quotes", { matches: (given, tag) => `"${given}"` === tag }],
    ["gives every write a new ETag", { tagOf: () => randomUUID() }],
    [
      "demands a checksum, as Amazon does under Object Lock",
      { refuse: (headers, body) => headers["content-md5"] !== md5(body, "base64") && [400, "InvalidRequest"] },
    ],
  ])("serves runners that start together on a server that %s", async (_habit, habits) => {
    const open = await standIn(habits);
    const answers = await Promise.all(["a", "b", "c", "d"].map((key) => createAndUpdate(open(), key)));
    expect(answers).toEqual(Array(4).fill([true, true, false]));
  });

  it.each<[string, Habits]>([
    ["matches no ETag", { matches: () => false }],
    ["refuses every quoted ETag and takes any other", { matches: (given) => !given.startsWith('"') }],
  ])("writes no record to a server that %s", async (_habit, habits) => {
    const store = (await standIn(habits))();
    await expect(store.compareAndSwap("k", undefined, 1)).rejects.toMatchObject({ code: "unsupported" });
    expect(await store.get("k")).toBeUndefined();
  });

  it.for([
    [409, "ConditionalRequestConflict", false],
    [503, "SlowDown", false],
    [504, "GatewayTimeout", true],
  ] as const)("after answers of %i %s, has an unknown outcome: %s", async ([status, code, outcomeUnknown]) => {
    const store = (await standIn({ refuse: () => [status, code] }))();
    await expect(store.compareAndSwap("k", undefined, 1)).rejects.toMatchObject({ retryable: true, outcomeUnknown });
  });
});
