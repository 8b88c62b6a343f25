// Runs the driver's conformance suite on a real Proxmox VE cluster, in a range of VMIDs that must be unused.
// docs/proxmox.md has the details.
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import type { VmTemplate } from "drover";
import { proxmox } from "drover/proxmox";
import { driverConformance, type WitnessedVm } from "drover/testing";
import { messageOf } from "../src/base/errors.js";
import { originOf } from "../src/drivers/proxmox/options.js";
import { createHttpClient } from "../src/drivers/shared/http.js";

const USAGE = `usage: PVE_TOKEN='user@realm!name=secret' npm run conformance:proxmox -- \\
  --endpoint HOST --vmids FIRST-LAST --image TEMPLATE [--other-image TEMPLATE]
  [--ca FILE | --fingerprint SHA256] [--storage ID] [--pool ID] [--bridge NAME --address CIDR] [--migrate]`;

const text = { type: "string" } as const;

function readArguments() {
  const { values } = parseArgs({
    options: {
      ...{ endpoint: text, vmids: text, image: text, "other-image": text, ca: text, fingerprint: text },
      ...{ storage: text, pool: text, bridge: text, address: text, migrate: { type: "boolean" } },
    },
  });
  const { endpoint, image, bridge, address } = values;
  const token = process.env.PVE_TOKEN;
  const [, first = 0, last = 0] = /^(\d+)-(\d+)$/.exec(values.vmids ?? "")?.map(Number) ?? [];
  if (!endpoint || !image || !token || !bridge !== !address) throw new Error(USAGE);
  if (last <= first) throw new Error(`Name at least two VMIDs, as in --vmids 9900-9909.\n${USAGE}`);
  const trust = {
    ca: values.ca && readFileSync(values.ca, "utf8"),
    fingerprints: values.fingerprint ? [values.fingerprint] : undefined,
  };
  const networks = bridge ? [{ network: bridge, address }] : [];
  const vm: VmTemplate = { image, memory: "1GiB", storage: values.storage, networks };
  return { ...values, endpoint, token, trust, vm, vmids: [first, last] as const };
}

type Arguments = ReturnType<typeof readArguments>;

/** Reads the range through other calls than those that the driver lists guests with. */
function createWitness({ endpoint, token, trust, vmids: [first, last] }: Arguments) {
  const http = createHttpClient(trust);
  async function get<T>(path: string): Promise<T> {
    const url = `${originOf(endpoint)}/api2/json${path}`;
    const { status, reason, body } = await http.request({
      method: "GET",
      url,
      headers: { authorization: `PVEAPIToken=${token}` },
    });
    if (status !== 200) throw new Error(`GET ${path} failed: ${status} ${reason}`);
    return JSON.parse(body).data;
  }
  async function guests(): Promise<{ vmid: number; node: string }[]> {
    const all = await get<{ vmid: number; node: string }[]>("/cluster/resources?type=vm");
    return all.filter(({ vmid }) => vmid >= first && vmid <= last);
  }
  async function vms(): Promise<WitnessedVm[]> {
    const seen: WitnessedVm[] = [];
    for (const { vmid, node } of await guests()) {
      const path = `/nodes/${node}/qemu/${vmid}/status/current`;
      const { status, maxmem, template } = await get<{ status: string; maxmem: number; template?: number }>(path);
      if (!template)
        seen.push({ id: String(vmid), host: node, running: status === "running", memoryMiB: maxmem / 2 ** 20 });
    }
    return seen;
  }
  return { guests, vms, close: http.close };
}

async function run(given: Arguments): Promise<boolean> {
  const { endpoint, token, trust, vmids, pool, vm } = given;
  // A guest that has only just been started does not yet react to a shutdown.
  const options = { endpoints: [endpoint], token, ...trust, vmids, pool, forceStop: true, shutdownTimeout: "30s" };
  const driver = proxmox(options);
  const witness = createWitness(given);
  const inRange = async (): Promise<string> => (await witness.guests()).map(({ vmid }) => vmid).join(", ");
  try {
    const occupants = await inRange();
    if (occupants) throw new Error(`The range is in use (${occupants}), so nothing was done. Name an empty one.`);
    const checks = driverConformance({
      ...{ driver: () => driver, witness: witness.vms, vm, larger: { memory: "1536MiB" }, diskSize: "1GiB" },
      ...{ otherImage: given["other-image"], migrates: given.migrate },
    });
    let failed = 0;
    for (const check of checks) {
      try {
        await check.run();
        console.log(`pass  ${check.name}`);
      } catch (error) {
        failed++;
        console.log(`FAIL  ${check.name}\n${messageOf(error).replace(/^/gm, "      ")}`);
      }
    }
    const leftovers = await inRange();
    console.log(
      `${checks.length - failed} of ${checks.length} checks passed.${leftovers && ` Left behind: ${leftovers}.`}`,
    );
    return failed === 0 && !leftovers;
  } finally {
    await witness.close();
  }
}

try {
  process.exitCode = (await run(readArguments())) ? 0 : 1;
} catch (error) {
  console.error(messageOf(error));
  process.exitCode = 2;
}
