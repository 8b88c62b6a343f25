import { inspect } from "node:util";
import type { ValidationError } from "drover";
import { expect, it, onTestFinished } from "vitest";
import type { Thing } from "../../lab/openstack/client.js";
import { admin, cloud, connect, connectByProxy, failureOf, group, lab, reach, single } from "./harness.js";

const CREATE = "POST compute/servers";

it("keeps a tenant's anti-affine servers apart, and a fourth with no host fails without a leak", async () => {
  const { cluster, proxy } = await connectByProxy();
  const builtBefore: number[] = [];
  proxy.interfere = async ({ line }, forward) => {
    if (line === CREATE) builtBefore.push((await cloud.servers()).filter(({ status }) => status === "ACTIVE").length);
    return forward();
  };
  const { vms } = await reach(cluster, group(3, { spread: "require" }));
  expect(builtBefore).toEqual([0, 1, 2]);
  expect(vms.map(({ host }) => host)).toEqual([null, null, null]);
  expect(new Set((await cloud.servers()).map(({ hostId }) => hostId)).size).toBe(3);
  expect(await cloud.serverGroups()).toMatchObject([{ policy: "anti-affinity", members: { length: 3 } }]);

  const before = await cloud.everything();
  const { message, result } = await failureOf(cluster.apply(group(4, { spread: "require" })));
  expect(result.steps[0]?.error?.code).toBe("no-capacity");
  expect(message).toContain("No valid host was found");
  expect((await cloud.everything()).sort()).toEqual(before.sort());

  const resize = group(3, { spread: "require", vm: { flavor: "lab.large" } });
  expect((await cluster.plan(resize)).warnings).toEqual([expect.stringContaining("may have nowhere to go")]);
  await cluster.destroy("shop");
  expect(await cloud.everything()).toEqual([]);
});

it("makes one of everything when the reply to each kind of create is lost", async () => {
  const { cluster, proxy } = await connectByProxy();
  const lost = new Set<string>();
  proxy.interfere = async ({ line }, forward) => {
    const reply = await forward();
    if (!/^POST .*\/(servers|ports|volumes|floatingips)$/.test(line) || lost.has(line)) return reply;
    lost.add(line);
    return undefined;
  };
  const driverOptions = { openstack: { floatingIp: { network: "lab-public" } } };
  await reach(cluster, single({ disks: [{ name: "data", size: "1GiB" }], driverOptions }));
  expect(lost.size).toBe(4);
  expect((await cloud.everything()).map((thing) => thing.split(" ")[0])).toEqual([
    "server",
    "port",
    "volume",
    "floatingIp",
  ]);
});

it("keeps one working server when a request that was given up on arrives beside its repetition", async () => {
  const { cluster, proxy } = await connectByProxy();
  let held: (() => Promise<Response>) | undefined;
  const statuses: number[] = [];
  proxy.interfere = async ({ line }, forward) => {
    if (line !== CREATE || statuses.length > 0) return forward();
    if (!held) {
      held = forward;
      return undefined;
    }
    const replies = await Promise.all([held(), forward()]);
    statuses.push(...replies.map(({ status }) => status));
    return replies[1];
  };
  const { vm } = await reach(cluster, single());
  expect(statuses).toContain(202);
  expect(await cloud.servers()).toMatchObject([{ id: vm.id, status: "ACTIVE" }]);
  expect(await cloud.ports()).toMatchObject([{ device_id: vm.id, fixed_ips: [{ ip_address: vm.address }] }]);
});

it("watches a group with shared listings, and logs in again when its token is refused midway", async () => {
  const { cluster, proxy } = await connectByProxy();
  await lab.setBootSeconds(3);
  let revoked: string | undefined;
  proxy.interfere = ({ line, headers }, forward) => {
    if (line === CREATE) revoked ??= headers["x-auth-token"];
    if (headers["x-auth-token"] === revoked) headers["x-auth-token"] = "expired";
    return forward();
  };
  await cluster.apply(group(4, { spread: "none" }));
  expect(await cloud.servers()).toMatchObject(Array(4).fill({ status: "ACTIVE" }));
  expect(proxy.seen.some(({ headers }) => headers["x-auth-token"] === "expired")).toBe(true);
  expect(proxy.seen.filter(({ line }) => line === "POST network/v2.0/ports").length).toBeLessThan(4);
  // Each server is read alone only to check its mark before the one write that follows its create.
  expect(proxy.seen.filter(({ line }) => /^GET compute\/servers\/[0-9a-f-]{36}$/.test(line))).toHaveLength(4);
});

it("leaves nothing of a build that fails, and no user data in an error", async () => {
  const { cluster, proxy } = await connectByProxy();
  const disks = [{ name: "data", size: "1GiB" }];
  const driverOptions = { openstack: { metadata: { lab_fail: "spawn" } } };
  await failureOf(cluster.apply(group(1, { vm: { disks, driverOptions } })));
  expect(await cloud.everything()).toEqual([]);

  const userData = "#!/bin/sh\nexport PASSWORD=hunter2";
  const encoded = Buffer.from(userData).toString("base64");
  proxy.interfere = async ({ line }, forward) =>
    line === CREATE
      ? Response.json({ badRequest: { message: `'${encoded}' is refused` } }, { status: 400 })
      : forward();
  const error = inspect(await failureOf(cluster.apply(single({ cloudInit: { userData } }))), { depth: null });
  expect(error).toContain("is refused");
  expect(error).not.toMatch(new RegExp(`hunter2|${encoded.slice(0, 20)}`));
  expect(await cloud.everything()).toEqual([]);
});

it("refuses at plan time what is over quota or does not exist", async () => {
  const cluster = connect();
  const greedy = group(11, { vm: { flavor: "lab.oversize", disks: [{ name: "data", size: "100GiB" }] } });
  await expect(cluster.plan(greedy)).rejects.toThrow(/528 more cores.*11 more members.*1100 more GiB/s);
  await expect(cluster.plan(group(51, { spread: "none" }))).rejects.toThrow("51 more instances");

  const wrong = single({
    ...{ image: "lab-imag", flavor: "lab.smal", placement: { host: "compute1", zone: "moon" } },
    networks: [{ network: "lab-nett" }, { network: "lab-net", address: "10.0.0.5/24" }],
    disks: [{ name: "data", size: "1GiB", storage: "gold" }],
    driverOptions: { openstack: { keyPair: "none", securityGroups: ["none"], floatingIp: { network: "lab-net" } } },
  });
  const { problems } = (await cluster.apply(wrong).catch((error: unknown) => error)) as ValidationError;
  expect(problems.map(({ path }) => path.replace(/^vms\[0\]\.(driverOptions\.)?/, "")).sort()).toEqual([
    ...["disks[0].storage", "flavor", "image", "networks[0].network", "networks[1].address", "openstack.floatingIp"],
    ...["openstack.keyPair", "openstack.securityGroups[0]", "placement.host", "placement.zone"],
  ]);
  expect(await cloud.everything()).toEqual([]);
});

it("honours a zone, logged in by an application credential", async () => {
  const { users } = await admin.call<{ users: Thing[] }>("identity", "GET", "/users?name=member");
  const path = `/users/${users[0]?.id}/application_credentials`;
  const made = await cloud.call("identity", "POST", path, { application_credential: { name: `ci-${Date.now()}` } });
  const { id, secret } = made.application_credential!;
  const auth = { auth_url: lab.facts.endpoints.identity, application_credential_id: id };

  const zone = { aggregate: { name: "east", availability_zone: "east" } };
  const aggregate = `/os-aggregates/${(await admin.call("compute", "POST", "/os-aggregates", zone)).aggregate?.id}`;
  await admin.call("compute", "POST", `${aggregate}/action`, { add_host: { host: "compute2" } });
  onTestFinished(async () => {
    await admin.call("compute", "POST", `${aggregate}/action`, { remove_host: { host: "compute2" } });
    await admin.call("compute", "DELETE", aggregate);
  });

  const cluster = connect({ auth: { ...auth, application_credential_secret: String(secret) } });
  await reach(cluster, group(2, { vm: { placement: { zone: "east" } } }));
  expect(await admin.servers()).toMatchObject(Array(2).fill({ "OS-EXT-SRV-ATTR:host": "compute2" }));
  await expect(cluster.plan(group(2, { vm: { placement: { zone: "nova" } } }))).rejects.toThrow("another zone");
  const stranger = connect({ auth: { ...auth, application_credential_secret: "wrong" } });
  await expect(stranger.vms()).rejects.toMatchObject({ code: "auth-failed" });
});
