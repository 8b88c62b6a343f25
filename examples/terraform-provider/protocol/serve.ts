import { promisify } from "node:util";
import { type handleUnaryCall, Server, ServerCredentials } from "@grpc/grpc-js";
import { issueCertificate } from "./certificate.js";
import { createHandlers } from "./handlers.js";
import { controllerService, type Method, providerService, type Request } from "./messages.js";
import type { Provider } from "./provider.js";

const MAGIC_COOKIE = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const LARGEST_MESSAGE = 256 * 2 ** 20;

type Call = handleUnaryCall<Request, object>;

/** Runs `provider` as a plugin of the Terraform or OpenTofu that started this process. */
export async function serve(provider: Provider): Promise<void> {
  const { TF_PLUGIN_MAGIC_COOKIE, PLUGIN_PROTOCOL_VERSIONS, PLUGIN_CLIENT_CERT } = process.env;
  const speaksOurs = PLUGIN_PROTOCOL_VERSIONS?.split(",").includes("6");
  if (TF_PLUGIN_MAGIC_COOKIE !== MAGIC_COOKIE || !speaksOurs || !PLUGIN_CLIENT_CERT) {
    console.error("This is a provider for Terraform or OpenTofu 1.x, which starts it when a configuration needs it.");
    process.exit(1);
  }
  // Ctrl-C reaches the whole process group. Terraform follows it with StopProvider, and saves what was reached.
  process.on("SIGINT", () => {});

  const server = new Server({ "grpc.max_receive_message_length": LARGEST_MESSAGE });
  const handle = createHandlers(provider);
  const calls = (Object.keys(providerService) as Method[]).map((method): [Method, Call] => [
    method,
    ({ request }, respond) => void handle(method, request).then((reply) => respond(null, reply)),
  ]);
  server.addService(providerService, Object.fromEntries(calls));
  const Shutdown: Call = (_, respond) => {
    respond(null, {});
    setImmediate(() => process.exit(0));
  };
  server.addService(controllerService, { Shutdown });

  // Only the holder of Terraform's own certificate may call.
  const { certificate, key } = issueCertificate();
  const identity = { cert_chain: Buffer.from(certificate.toString()), private_key: Buffer.from(key) };
  const credentials = ServerCredentials.createSsl(Buffer.from(PLUGIN_CLIENT_CERT), [identity], true);
  const port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", credentials);
  console.log(`1|6|tcp|127.0.0.1:${port}|grpc|${certificate.raw.toString("base64").replace(/=+$/, "")}`);

  // A Terraform that was killed sends no Shutdown, and its tunnels and locks must not outlive it.
  const parent = process.ppid;
  setInterval(() => process.ppid === parent || process.exit(1), 1000);
}
