import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { LAB_FOLDER } from "../test/lab/libvirt/index.js";

/** Runs this program again under the lab's lock, and returns only in that second process. */
export function holdLab(): void {
  if (process.argv[2] === "--locked") return;
  const args = ["-o", `${LAB_FOLDER}.lock`, process.execPath, ...process.execArgv, process.argv[1] ?? "", "--locked"];
  process.exit(spawnSync("flock", args, { stdio: "inherit" }).status ?? 1);
}

/** A port on loopback that leads to a host's sshd, `roundTripMs` away. Not every kernel has netem. */
export async function distantPort(address: string, roundTripMs: number): Promise<number> {
  const pass = (from: Socket, to: Socket): void => {
    const later = (act: () => void): void => void setTimeout(act, roundTripMs / 2);
    from.on("data", (chunk) => later(() => to.write(chunk)));
    from.on("close", () => later(() => to.destroy())).on("error", () => {});
  };
  const server = createServer({ noDelay: true }, (client) => {
    const host = connect({ host: address, port: 22, noDelay: true });
    pass(client, host);
    pass(host, client);
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return (server.address() as AddressInfo).port;
}
