// Runs a Node program for Pulumi's engine, with the SDK that the project has installed.
const { spawn } = require("node:child_process");
const fromProject = require("node:module").createRequire(`${process.cwd()}/`);
const { Server, ServerCredentials } = fromProject("@grpc/grpc-js");
const { LanguageRuntimeService } = fromProject("@pulumi/pulumi/proto/language_grpc_pb");
const { GetRequiredPluginsResponse, RunResponse } = fromProject("@pulumi/pulumi/proto/language_pb");
const { PluginInfo } = fromProject("@pulumi/pulumi/proto/plugin_pb");

function run({ request }, respond) {
  const flags = {
    monitor: request.getMonitorAddress(),
    engine: process.argv.at(-1),
    organization: request.getOrganization(),
    project: request.getProject(),
    stack: request.getStack(),
    pwd: request.getPwd(),
  };
  const args = [
    fromProject.resolve("@pulumi/pulumi/cmd/run"),
    ...Object.entries(flags).flatMap(([name, value]) => [`--${name}`, value]),
    ...(request.getDryrun() ? ["--dry-run"] : []),
    request.getProgram(),
  ];
  const env = {
    ...process.env,
    PULUMI_CONFIG: JSON.stringify(Object.fromEntries(request.getConfigMap().entries())),
    PULUMI_CONFIG_SECRET_KEYS: JSON.stringify(request.getConfigsecretkeysList()),
  };
  spawn("node", args, { env, stdio: "inherit" }).on("exit", (status) =>
    respond(null, new RunResponse().setBail(status !== 0)),
  );
}

// The engine accepts UNIMPLEMENTED for the methods that are left out.
const server = new Server();
server.addService(LanguageRuntimeService, {
  run,
  getPluginInfo: (_, respond) => respond(null, new PluginInfo()),
  getRequiredPlugins: (_, respond) => respond(null, new GetRequiredPluginsResponse()),
});
server.bindAsync("127.0.0.1:0", ServerCredentials.createInsecure(), (_, port) => console.log(String(port)));
