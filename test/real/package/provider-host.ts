import { spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import type { SavedResource } from "../../lab/pulumi/index.js";
import { userEnvironment } from "./installs.js";

const require = createRequire(import.meta.url);
const requireAsPulumi = createRequire(require.resolve("@pulumi/pulumi"));
const { credentials } = requireAsPulumi("@grpc/grpc-js");
const { Struct } = requireAsPulumi("google-protobuf/google/protobuf/struct_pb");
const { ConfigureRequest, DeleteRequest } = require("@pulumi/pulumi/proto/provider_pb");
const { ResourceProviderClient } = require("@pulumi/pulumi/proto/provider_grpc_pb");

/**
 * Deletes a resource through the SDK's provider host, after giving that the stack's configuration. Engines do so from
 * 3.139 on, and conda-forge's is older.
 */
export async function deleteWithConfig(folder: string, { id, outputs }: SavedResource, config: object): Promise<void> {
  const host = createRequire(`${folder}/`).resolve("@pulumi/pulumi/cmd/dynamic-provider");
  const env = { ...userEnvironment(), PULUMI_NODEJS_PROJECT: "lab" };
  const child = spawn("node", [host, "no-engine"], { cwd: folder, env, stdio: ["ignore", "pipe", "ignore"] });
  const [port] = await once(createInterface(child.stdout), "line");
  const options = { "grpc.enable_http_proxy": 0 };
  const client = new ResourceProviderClient(`127.0.0.1:${port}`, credentials.createInsecure(), options);
  const call = (method: string, request: object) => promisify(client[method].bind(client))(request);
  try {
    await call("configure", new ConfigureRequest().setArgs(Struct.fromJavaScript(config)));
    await call("delete", new DeleteRequest().setId(id).setProperties(Struct.fromJavaScript(outputs)));
  } finally {
    child.kill("SIGKILL");
    client.close();
  }
}
