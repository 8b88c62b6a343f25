/** One step of a pipeline, as a process of its own: runner.ts plan|apply|destroy FOLDER PROXMOX_OPTIONS_JSON */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createCluster, type Fleet, fileStore } from "drover";
import { proxmox } from "drover/proxmox";

const [step, folder = "", options = ""] = process.argv.slice(2);
const planFile = join(folder, "plan.json");
const fleet: Fleet = { name: "shop", vms: [{ name: "db", image: "debian-12", cpus: 1, memory: "1GiB" }] };

const cluster = createCluster({ drivers: [proxmox(JSON.parse(options))], store: fileStore(join(folder, "store")) });
try {
  if (step === "plan") writeFileSync(planFile, JSON.stringify(await cluster.plan(fleet)));
  else if (step === "apply") await cluster.apply(fleet, { plan: JSON.parse(readFileSync(planFile, "utf8")) });
  else await cluster.destroy(fleet.name);
} finally {
  await cluster.close();
}
