import { readFileSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { installPackages, run } from "../install.js";
import { LabClient, type LabFacts } from "./client.js";

// Library packages only: the service packages would configure system-wide daemons. Under systemd, Debian still starts
// a RabbitMQ of its own, which the lab does not use, so install these in a container or on a throwaway machine.
const PACKAGES = `python3-keystone python3-nova python3-placement python3-glance python3-neutron python3-cinder
  python3-pymysql python3-waitress mariadb-server-core mariadb-client-core rabbitmq-server procps`.split(/\s+/);

const SCRIPT = fileURLToPath(new URL("lab.sh", import.meta.url));

/** Names the folder of a lab that is up. The tests and the benchmark then use that one, and leave it running. */
export const LAB_VARIABLE = "DROVER_OPENSTACK_LAB";

/** A running OpenStack control plane. Its clouds are "lab", a plain member, and "lab-admin", in the same project. */
export class Lab {
  readonly facts: LabFacts;
  readonly cloudsFile: string;
  /** Looks at the cloud without Drover. */
  readonly member: LabClient;
  readonly admin: LabClient;

  constructor(readonly folder = process.env[LAB_VARIABLE] ?? "") {
    this.facts = JSON.parse(readFileSync(join(folder, "lab.json"), "utf8"));
    this.cloudsFile = join(folder, "clouds.yaml");
    this.member = new LabClient(this.facts, "member");
    this.admin = new LabClient(this.facts, "admin");
  }

  /** How long a hypervisor takes to boot a guest, in a create, a resize or a rebuild. */
  setBootSeconds(seconds: number): Promise<void> {
    return writeFile(join(this.folder, "etc/boot-seconds"), String(seconds));
  }

  /** Kills a compute host's service, or starts it again. */
  async switchHost(host: string, power: "on" | "off"): Promise<void> {
    await run("bash", [SCRIPT, power, this.folder, host]);
  }
}

/** Installs what is missing and starts a lab. Its small default page makes every listing follow links. */
export async function startLab({ pageSize = 5 } = {}): Promise<{ lab: Lab; stop(): Promise<void> }> {
  if (process.env[LAB_VARIABLE]) return { lab: new Lab(), stop: async () => undefined };
  await installPackages(PACKAGES);
  const folder = await mkdtemp(join(tmpdir(), "drover-openstack-"));
  // A start that fails stops its own processes, and leaves its logs.
  await run("bash", [SCRIPT, "up", folder], { env: { ...process.env, LAB_PAGE_SIZE: String(pageSize) } });
  const stop = async (): Promise<void> => {
    await run("bash", [SCRIPT, "down", folder]);
    await rm(folder, { recursive: true });
  };
  return { lab: new Lab(folder), stop };
}
