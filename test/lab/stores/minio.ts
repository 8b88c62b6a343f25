import { randomBytes } from "node:crypto";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { installFromCondaForge } from "../install.js";
import { createBucket, type S3Lab } from "./bucket.js";
import { freePort, startDaemon } from "./daemon.js";

/** Starts MinIO on a free port of loopback, installing conda-forge's if there is none. */
export async function startMinio(): Promise<S3Lab> {
  process.env.AWS_EC2_METADATA_DISABLED = "true";
  const command = await installFromCondaForge(join(tmpdir(), "drover-minio-server"), "minio", ["minio-server"]);
  const folder = await mkdtemp(join(tmpdir(), "drover-minio-"));
  const address = `127.0.0.1:${await freePort()}`;
  const credentials = { accessKeyId: "drover", secretAccessKey: randomBytes(12).toString("hex") };
  const settings = { endpoint: `http://${address}`, region: "us-east-1", credentials, bucket: "state" };
  const stop = await startDaemon({
    command,
    args: ["server", "data", "--address", address, "--quiet"],
    env: {
      PATH: process.env.PATH,
      HOME: folder,
      MINIO_ROOT_USER: credentials.accessKeyId,
      MINIO_ROOT_PASSWORD: credentials.secretAccessKey,
      MINIO_UPDATE: "off",
      MINIO_BROWSER: "off",
      MINIO_CALLHOME_ENABLE: "off",
    },
    folder,
    stopWith: "SIGKILL",
    probe: () => createBucket(settings),
  });
  return { ...settings, stop };
}
