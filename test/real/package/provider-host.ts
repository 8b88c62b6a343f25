import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { userEnvironment } from "./installs.js";

const require = createRequire(import.meta.url);
const requireAsPulumi = createRequire(require.resolve("@pulumi/pulumi"));
const { credentials } = requireAsPulumi("@grpc/grpc-js");
const { Struct } = requireAsPulumi("google-protobuf/google/protobuf/struct_pb");
const messages = require("@pulumi/pulumi/proto/provider_pb");
const { ResourceProviderClient } = require("@pulumi/pulumi/proto/provider_grpc_pb");
const { Status } = require("@pulumi/pulumi/proto/status_pb");

export type Properties = Record<string, unknown>;

/** A resource as the engine saves it. */
export interface Saved {
  id: string;
  outputs: Properties;
}

/** A create or update that failed and left a resource, which the engine saves. */
export class InitFailed extends Error {
  constructor(
    message: string,
    readonly saved: Saved,
  ) {
    super(message);
  }
}

function explain(error: Error & { metadata?: { get(key: string): Buffer[] } }): Error {
  const [details] = error.metadata?.get("grpc-status-details-bin") ?? [];
  const [detail] = details ? Status.deserializeBinary(new Uint8Array(details)).getDetailsList() : [];
  if (!detail) return error;
  const failure = messages.ErrorResourceInitFailed.deserializeBinary(detail.getValue_asU8());
  return new InitFailed(error.message, { id: failure.getId(), outputs: failure.getProperties().toJavaScript() });
}

export type ProviderHost = Awaited<ReturnType<typeof startProviderHost>>;

/** Starts the dynamic-provider host of the Pulumi SDK that is installed in `folder`, and configures it. */
export async function startProviderHost(folder: string, env: object, config: Record<string, string>) {
  const child = spawn("node", ["node_modules/@pulumi/pulumi/cmd/dynamic-provider", "no-engine"], {
    cwd: folder,
    env: { ...userEnvironment(), ...env },
    stdio: ["ignore", "pipe", "ignore"],
  });
  const exited = once(child, "exit");
  const [port] = await Promise.race([once(createInterface(child.stdout), "line"), exited]);
  if (typeof port !== "string") throw new Error(`Pulumi's provider host ended with status ${port}.`);
  const client = new ResourceProviderClient(`127.0.0.1:${port}`, credentials.createInsecure(), {
    "grpc.enable_http_proxy": 0,
  });

  function call(method: string, fields: Properties): Promise<ReturnType<typeof require>> {
    const request = new messages[`${method[0]!.toUpperCase()}${method.slice(1)}Request`]();
    for (const [field, value] of Object.entries(fields)) {
      request[`set${field}`](typeof value === "string" ? value : Struct.fromJavaScript(value));
    }
    return new Promise((resolve, reject) => {
      client[method](request, (error: Error | null, reply: unknown) =>
        error ? reject(explain(error)) : resolve(reply),
      );
    });
  }

  await call("configure", { Args: config });
  return {
    async check(inputs: Properties): Promise<{ property: string; reason: string }[]> {
      return (await call("check", { Olds: {}, News: inputs })).toObject().failuresList;
    },
    async diff({ id, outputs }: Saved, inputs: Properties): Promise<"same" | "update" | "replace"> {
      const reply = await call("diff", { Id: id, Olds: outputs, News: inputs });
      if (reply.getChanges() === messages.DiffResponse.DiffChanges.DIFF_NONE) return "same";
      return reply.getReplacesList().length > 0 ? "replace" : "update";
    },
    async create(inputs: Properties): Promise<Saved> {
      const reply = await call("create", { Properties: inputs });
      return { id: reply.getId(), outputs: reply.getProperties().toJavaScript() };
    },
    async read({ id, outputs }: Saved): Promise<Saved> {
      const reply = await call("read", { Id: id, Properties: outputs });
      return { id: reply.getId(), outputs: reply.getProperties().toJavaScript() };
    },
    async update({ id, outputs }: Saved, inputs: Properties): Promise<Saved> {
      return {
        id,
        outputs: (await call("update", { Id: id, Olds: outputs, News: inputs })).getProperties().toJavaScript(),
      };
    },
    async delete({ id, outputs }: Saved): Promise<void> {
      await call("delete", { Id: id, Properties: outputs });
    },
    async kill(): Promise<void> {
      child.kill("SIGKILL");
      await exited;
      client.close();
    },
  };
}
