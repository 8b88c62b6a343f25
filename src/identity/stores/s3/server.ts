import type { ClientRequest } from "node:http";
import type * as Sdk from "@aws-sdk/client-s3";
import { DroverError } from "../../../base/errors.js";
import { parseDuration } from "../../../base/units.js";
import { keyedMutex } from "../../keyed-mutex.js";
import { newVersion } from "../document.js";
import { loadPeer, onDemand } from "../on-demand.js";
import type { Server } from "../remote.js";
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
  // Kept across tries, so that a server that resets connections does not send the proof back to its start.
  const proven = { noneMatch: false, match: false };

  const call = <T>(work: (connection: Connection) => Promise<T>): Promise<T> =>
    connection.use(work).catch((error: unknown) => {
      throw explainS3(error, Bucket);
    });

  const put = (path: string, over: string | undefined, Body: string, abortSignal: AbortSignal): Promise<boolean> =>
    call(async ({ sdk, client }) => {
      const condition = over === undefined ? { IfNoneMatch: "*" } : { IfMatch: over };
      const input = { Bucket, Key: root + path, Body, ContentType: "application/json", ...condition };
      try {
        await client.send(closingAfterRefusal(new sdk.PutObjectCommand(input)), { abortSignal });
        return true;
      } catch (error) {
        if (statusOf(error) === 412 || nameOf(error) === "NoSuchKey") return false;
        throw error;
      }
    });

  /** Sends writes that must be refused. This also finds an SDK so old that it drops the conditions. */
  async function proveConditions(signal: AbortSignal): Promise<void> {
    const isRefused = async (over?: string): Promise<boolean> =>
      !(await put(PROBE, over, `"${newVersion()}"\n`, signal));
    // The very first write may rightly succeed, as it creates the object.
    proven.noneMatch ||= (await isRefused()) || (await isRefused());
    proven.match ||= proven.noneMatch && (await isRefused(`"${"0".repeat(32)}"`));
    if (!proven.match) throw ignoresConditions(Bucket);
  }

  return {
    name: `the bucket ${Bucket}`,
    timeoutMs: parseDuration(timeout),
    callsAtOnce: CALLS_AT_ONCE,
    subject: (path) => `The object s3://${Bucket}/${root}${path}`,
    read: (path, abortSignal) =>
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
      }),
    list: (folder, ContinuationToken, abortSignal) =>
      call(async ({ sdk, client }) => {
        const command = new sdk.ListObjectsV2Command({ Bucket, Prefix: root + folder, ContinuationToken });
        const { Contents = [], IsTruncated, NextContinuationToken: next } = await client.send(command, { abortSignal });
        if (IsTruncated === undefined || (IsTruncated && !next)) {
          throw new DroverError("protocol", `The listing of the bucket ${Bucket} is incomplete. Check the endpoint.`);
        }
        const items = Contents.map(({ Key = "" }) => ({ path: Key.slice(root.length) }));
        return { items, next: IsTruncated ? next : undefined };
      }),
    async write({ path, over, text }, signal) {
      if (!proven.match) await inTurn(PROBE, signal, () => proveConditions(signal));
      return put(path, over, text, signal);
    },
    close: connection.close,
  };
}
