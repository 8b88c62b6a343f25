import { createCluster, memoryStore } from "drover";
import { memoryDriver } from "drover/testing";
import { expect, it } from "vitest";
import { failure } from "../support/cluster.js";
import { eventually } from "./support/clients.js";
import { inProcess } from "./support/in-process.js";
import { useKit } from "./support/kit.js";

const kit = useKit(inProcess);

/** A VM without an agent, whose address is that of an SSH server on loopback. */
async function guest(known = true) {
  const { ssh, server } = await kit.bastion({ name: "127.0.0.1", known });
  const lab = memoryDriver({ hosts: [{ name: "a", cpus: 4, memory: "8GiB" }] });
  const cluster = createCluster({ drivers: [{ ...lab, probe: undefined }], store: memoryStore() });
  kit.defer(() => cluster.close());
  const fleet = {
    name: "shop",
    vms: [{ name: "db", image: "debian", networks: [{ network: "br0", address: "127.0.0.1/8" }] }],
  };
  await cluster.apply(fleet);
  lab.setAgent("db", false);
  return { cluster, fleet, ssh, server };
}

it("runs a program over SSH in a guest without an agent, and logs out", async () => {
  const { cluster, ssh, server } = await guest();
  const script = 'cat; printf %s "$1" >&2; exit 7';
  const result = await cluster.exec("shop", "db", ["sh", "-c", script, "sh", "$(id); 'x'"], { input: "in", ssh });
  expect(result).toEqual({ exitCode: 7, stdout: "in", stderr: "$(id); 'x'" });
  await eventually(async () => expect(await server.sessions()).toBe(0));
});

it("keeps the first MiB of a long output", async () => {
  const { cluster, ssh } = await guest();
  const { stdout, ...rest } = await cluster.exec("shop", "db", ["head", "-c", "3000000", "/dev/zero"], { ssh });
  expect([stdout.length, rest]).toEqual([2 ** 20, { exitCode: 0, stderr: "", truncated: true }]);
});

it("runs nothing in a guest whose host key is not known", async () => {
  const { cluster, ssh, server } = await guest(false);
  const error = await failure(cluster.exec("shop", "db", ["true"], { ssh }));
  expect([error.code, error.outcomeUnknown, server.logins()]).toEqual(["host-key", false, 0]);
  expect(error.message).toMatch(/Nothing was run in db.*agent.*SSH failed too/);
});

it("serves an exec probe too", async () => {
  const { cluster, fleet, ssh } = await guest();
  const healthy = async (program: string) =>
    (await cluster.status({ ...fleet, rollout: { health: { exec: { command: [program] }, ssh } } }))[0].healthy;
  expect([await healthy("true"), await healthy("false")]).toEqual([true, false]);
});
