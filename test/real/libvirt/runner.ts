// Applies a fleet in a process of its own, and kills that process as a chosen call to libvirt is answered or sent.
import { createCluster, type Fleet, fileStore } from "drover";
import { type LibvirtOptions, libvirt } from "drover/libvirt";
import { RpcClient } from "../../../src/drivers/libvirt/rpc/client.js";
import { CALL } from "../../../src/drivers/libvirt/rpc/procedures.js";

export interface Job {
  driver: LibvirtOptions;
  store: string;
  pool: { cidr: string; range: [string, string] };
  fleet: Fleet;
  kill: { call: keyof typeof CALL; nth?: number; withoutReply?: boolean };
}

const { driver, store, pool, fleet, kill }: Job = JSON.parse(process.argv[2] ?? "");
const die = (): boolean => process.kill(process.pid, "SIGKILL");
const { call } = RpcClient.prototype;
let seen = 0;

RpcClient.prototype.call = function (this: RpcClient, procedure, ...args) {
  const reply: Promise<unknown> = Reflect.apply(call, this, [procedure, ...args]);
  if ((procedure as unknown) === CALL[kill.call] && ++seen === (kill.nth ?? 1)) {
    if (kill.withoutReply) setTimeout(die, 30);
    reply.then(die, die);
  }
  return reply as never;
};

const cluster = createCluster({ drivers: [libvirt(driver)], store: fileStore(store), pools: { lan: pool } });
await cluster.apply(fleet, { allowDataLoss: true }).finally(() => cluster.close());
