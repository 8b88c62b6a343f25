import { createHash, getFips } from "node:crypto";
import type { ClientRequest } from "node:http";
import type * as Sdk from "@aws-sdk/client-s3";
import { DroverError } from "../../../base/errors.js";
import { parseDuration } from "../../../base/units.js";
import { keyedMutex } from "../../keyed-mutex.js";
import { loadPeer, onDemand } from "../on-demand.js";
import type { Fetched, Server } from "../remote.js";
import { Conditions, type Probe } from "./conditions.js";
import { explainS3, ignoresConditions, nameOf, statusOf } from "./errors.js";
import type { S3StoreOptions } from "./options.js";

interface Connection {
  sdk: typeof Sdk;
  client: Sdk.S3Client;
}

const CALLS_AT_ONCE = 16;
const PROBE = ".conditions";

async function connect({
  client,
  region,
  endpoint,
  forcePathStyle,
  credentials,
  profile,
}: S3StoreOptions): Promise<Connection> {
  const sdk = await loadPeer("@aws-sdk/client-s3", "s3Store", () => import("@aws-sdk/client-s3"));
  if (client) return { sdk, client: client as Sdk.S3Client };
  const agent = { keepAlive: true, maxSockets: CALLS_AT_ONCE * 8 };
  const settings: Sdk.S3ClientConfig = {
    // Other servers seldom care about the region, but the signature needs one.
    region: region ?? (endpoint && !profile ? process.env.AWS_REGION || "us-east-1" : undefined),
    endpoint,
    forcePathStyle: forcePathStyle ?? endpoint !== undefined,
    credentials: credentials && { ...credentials },
    profile,
    followRegionRedirects: true,
    // Retries are made above, where a lost reply is looked up first.
    maxAttempts: 1,
    requestChecksumCalculation: "WHEN_REQUIRED",
    responseChecksumValidation: "WHEN_REQUIRED",
    requestHandler: { httpAgent: agent, httpsAgent: agent },
  };
  return { sdk, client: new sdk.S3Client(settings) };
}

// MinIO drops the connection after it refuses a write, without saying so, and the next request on it would be reset.
function closingAfterRefusal(command: Sdk.PutObjectCommand): Sdk.PutObjectCommand {
  command.middlewareStack.add(
    (next) => async (input) => {
      const output = await next(input);
      const { statusCode, body } = output.response as { statusCode: number; body?: { req?: ClientRequest } };
      if (statusCode >= 400 && body?.req) body.req.shouldKeepAlive = false;
      return output;
    },
    { step: "deserialize", priority: "low" },
  );
  return command;
}

/** Amazon demands a checksum in a bucket with Object Lock. Some servers refuse a second one beside the client's own. */
async function checksumOf(body: Fetched["content"], { config }: Sdk.S3Client): Promise<Partial<Sdk.PutObjectRequest>> {
  if ((await config?.requestChecksumCalculation?.()) === "WHEN_SUPPORTED") return {};
  const digest = (algorithm: string): string => createHash(algorithm).update(body).digest("base64");
  return getFips() ? { ChecksumSHA256: digest("sha256") } : { ContentMD5: digest("md5") };
}

export function s3Server(options: S3StoreOptions): Server {
  const { bucket: Bucket, prefix = "drover", timeout = "30s" } = options;
  const root = prefix
    .split("/")
    .flatMap((part) => (part ? `${part}/` : []))
    .join("");
  const connection = onDemand(
    () => connect(options),
    ({ client }) => options.client ?? client.destroy(),
  );
  const inTurn = keyedMutex();
  const conditions = new Conditions(Bucket);

  const call = <T>(work: (connection: Connection) => Promise<T>): Promise<T> =>
    connection.use(work).catch((error: unknown) => {
      throw explainS3(error, Bucket);
    });

  const put = (
    path: string,
    over: string | undefined,
    Body: Fetched["content"],
    abortSignal: AbortSignal,
  ): Promise<boolean> =>
    call(async ({ sdk, client }) => {
      const condition = over === undefined ? { IfNoneMatch: "*" } : { IfMatch: over };
      const input = {
        Bucket,
        Key: root + path,
        Body,
        ContentType: "application/json",
        ...condition,
        ...(await checksumOf(Body, client)),
      };
      try {
        await client.send(closingAfterRefusal(new sdk.PutObjectCommand(input)), { abortSignal });
        return true;
      } catch (error) {
        if (statusOf(error) === 412 || nameOf(error) === "NoSuchKey") return false;
        throw error;
      }
    });

  const read: Server["read"] = (path, abortSignal) =>
    call(async ({ sdk, client }) => {
      try {
        const { Body, ETag } = await client.send(new sdk.GetObjectCommand({ Bucket, Key: root + path }), {
          abortSignal,
        });
        if (!Body || !ETag) throw ignoresConditions(Bucket);
        return { content: await Body.transformToByteArray(), tag: ETag };
      } catch (error) {
        // Any other 404, from a missing bucket or a wrong endpoint, says nothing about the key.
        if (nameOf(error) === "NoSuchKey") return undefined;
        throw error;
      }
    });

  return {
    name: `the bucket ${Bucket}`,
    timeoutMs: parseDuration(timeout),
    callsAtOnce: CALLS_AT_ONCE,
    listsTags: true,
    subject: (path) => `The object s3://${Bucket}/${root}${path}`,
    read,
    list: (folder, ContinuationToken, abortSignal) =>
      call(async ({ sdk, client }) => {
        const command = new sdk.ListObjectsV2Command({ Bucket, Prefix: root + folder, ContinuationToken });
        const { Contents = [], IsTruncated, NextContinuationToken: next } = await client.send(command, { abortSignal });
        if (IsTruncated === undefined || (IsTruncated && !next)) {
          throw new DroverError("protocol", `The listing of the bucket ${Bucket} is incomplete. Check the endpoint.`);
        }
        const items = Contents.map(({ Key = "", ETag }) => ({ path: Key.slice(root.length), tag: ETag }));
        return { items, next: IsTruncated ? next : undefined };
      }),
    async write({ path, over, text }, signal) {
      const probe: Probe = { read: () => read(PROBE, signal), put: (tag, body) => put(PROBE, tag, body, signal) };
      const form = conditions.form ?? (await inTurn(PROBE, signal, () => conditions.prove(probe)));
      return put(path, over && form(over), text, signal);
    },
    close: connection.close,
  };
}
