import { spawn } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client, credentials } from "@grpc/grpc-js";
import { afterEach, expect, it, onTestFinished } from "vitest";
import { issueCertificate } from "../../../examples/terraform-provider/protocol/certificate.js";
import { folderWith } from "../../embed/folder.js";
import { endCommands } from "../../lab/command.js";
import { startProxmox } from "../../lab/proxmox/index.js";
import { HOME, tofu, writeConfiguration } from "./engines.js";

afterEach(endCommands);

it("finds an optional peer above the mirror, saves no token, and refuses a loss at plan time", async () => {
  const pve = await startProxmox();
  onTestFinished(() => pve.stop());
  const folder = folderWith();
  const cluster = { drivers: [{ type: "proxmox", ...pve.options }], store: { type: "file", path: ".drover" } };
  const declare = (vms: object[]): void => {
    const fleet = JSON.stringify({ name: "shop", vms });
    writeConfiguration(folder, cluster, `resource "drover_fleet" "shop" {\n  fleet = ${fleet}\n}`);
  };
  declare([{ name: "db", image: "debian-12" }]);
  await tofu.run(folder, "init");
  const peers = join(HOME, ".terraform.d/node_modules");
  renameSync(peers, `${peers}-away`);
  const withoutPeer = await tofu.try(folder, "plan");
  renameSync(`${peers}-away`, peers);
  expect(withoutPeer.output).toMatch(/Error: .*proxmox-api/);

  await tofu.run(folder, "apply", "-auto-approve");
  expect(pve.truth()).toMatchObject([{ name: "db", status: "running" }]);
  expect(readFileSync(join(folder, "terraform.tfstate"), "utf8")).not.toContain(pve.options.token);

  declare([]);
  expect((await tofu.try(folder, "plan")).output).toMatch(/Error: .*add "db" to allowDataLoss/);
  await tofu.run(folder, "destroy", "-refresh=false", "-auto-approve");
  expect(pve.truth()).toEqual([]);
});

it("answers only the holder of the certificate that it was started with", async () => {
  const [ours, strangers] = [issueCertificate(), issueCertificate()];
  const version = join(HOME, ".terraform.d/plugins/localhost/drover/drover/0.1.0");
  const child = spawn(join(version, readdirSync(version)[0]!, "terraform-provider-drover_v0.1.0"), {
    env: {
      PATH: process.env.PATH,
      TF_PLUGIN_MAGIC_COOKIE: "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2",
      PLUGIN_PROTOCOL_VERSIONS: "6,5",
      PLUGIN_CLIENT_CERT: ours.certificate.toString(),
    },
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const [, , , address, , der] = (await once(createInterface(child.stdout), "line"))[0].split("|");
  const authority = Buffer.from(new X509Certificate(Buffer.from(der, "base64")).toString());

  function isAnswered(holder?: typeof ours): Promise<boolean> {
    const [key, chain] = holder ? [Buffer.from(holder.key), Buffer.from(holder.certificate.toString())] : [];
    const options = { "grpc.ssl_target_name_override": "localhost", "grpc.enable_http_proxy": 0 };
    const client = new Client(address, credentials.createSsl(authority, key, chain), options);
    const asIs = (bytes: Buffer): Buffer => bytes;
    return new Promise<boolean>((done) => {
      const path = "/tfplugin6.Provider/GetProviderSchema";
      client.makeUnaryRequest(path, asIs, asIs, Buffer.alloc(0), (error) => done(!error));
    }).finally(() => client.close());
  }
  expect([await isAnswered(), await isAnswered(strangers), await isAnswered(ours)]).toEqual([false, false, true]);
});
