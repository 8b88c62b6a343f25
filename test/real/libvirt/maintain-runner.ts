// Runs `maintain` in a process of its own, which is killed while a guest is on its way off the second host.
import { createCluster, fileStore } from "drover";
import { libvirt } from "drover/libvirt";
import { RpcClient } from "../../../src/drivers/libvirt/rpc/client.js";
import { CALL } from "../../../src/drivers/libvirt/rpc/procedures.js";
import { Lab } from "../../lab/libvirt/index.js";

const [store = "", runId = ""] = process.argv.slice(2);
const lab = new Lab();
const cluster = createCluster({
  drivers: [libvirt(lab.driverOptions)],
  store: fileStore(store),
  pools: { lan: lab.pool() },
  timeouts: { lease: "10s" },
});

let isDoomed = false;
cluster.on("maintenance", ({ phase }) => {
  isDoomed ||= phase === "done";
});
const { call } = RpcClient.prototype;
RpcClient.prototype.call = function (this: RpcClient, procedure, ...args) {
  if (isDoomed && (procedure as unknown) === CALL.migratePerform)
    setTimeout(() => process.kill(process.pid, "SIGKILL"), 100);
  return Reflect.apply(call, this, [procedure, ...args]);
};

const work = async (host: string): Promise<void> => console.log(`${host}: ${await lab.domains(host)}`);
await cluster
  .maintain(
    lab.hosts.map(({ name }) => name),
    work,
    { runId },
  )
  .finally(() => cluster.close());
