import { cpSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { UNKNOWN } from "drover/resource";
import { afterEach, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { Failure, type StandIn, startProxmox } from "../../lab/proxmox/index.js";
import { FORMATS, installIn, pinned, TARBALL, WORK, writeProgram } from "./installs.js";
import { Stack } from "./stack.js";

let folder: string;
let pve: StandIn;

const forgetStore = (): void => rmSync(join(folder, ".drover"), { recursive: true, force: true });
const vmids = (): Record<string, string> => Object.fromEntries(pve.truth().map((vm) => [vm.name, String(vm.vmid)]));
const writesSince = (count: number): unknown[] => pve.requests.slice(count).filter(({ writes }) => writes);

beforeAll(async () => {
  folder = await installIn("pulumi", [TARBALL, pinned("@pulumi/pulumi"), pinned("proxmox-api")]);
});

beforeEach(async () => {
  forgetStore();
  pve = await startProxmox();
});

afterEach(() => pve.stop());

function clusterWith(token: object = { env: "PVE_TOKEN" }): object {
  return {
    drivers: [{ type: "proxmox", ...pve.options, token, vmids: [4000, 4099] }],
    store: { type: "file", path: ".drover" },
    pools: { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1" }, ports: { range: [100, 199] } },
  };
}

function fleetOf(vms: object[], cluster = clusterWith()): object {
  const defaults = { image: "debian-12", cpus: 1, memory: "1GiB", networks: [{ network: "vmbr0", pool: "lan" }] };
  return { kind: "fleet", cluster, fleet: { name: "shop", defaults, vms } };
}

function stackOf(format: (typeof FORMATS)[number], resources: object): Stack {
  const stack = new Stack(folder, writeProgram(folder, "stack", format));
  stack.config = { resources };
  stack.env = { PVE_TOKEN: pve.options.token };
  return stack;
}

describe.each(FORMATS)("a program in .%s", (format) => {
  it("saves no logic, path or credential, and so outlives a new token, a move and an upgrade", async () => {
    const stack = stackOf(format, {
      shop: fleetOf([{ name: "db" }, { name: "web" }]),
      port: { kind: "allocation", cluster: clusterWith(), pool: "ports", key: "db" },
    });
    expect(await stack.up()).toEqual({ shop: "create", port: "create" });
    expect(stack.state.shop!.outputs.vms).toMatchObject({ db: { id: vmids().db }, web: { id: vmids().web } });
    expect(stack.state.port!.outputs.value).toBe("100");
    const saved = JSON.stringify(stack.state);
    for (const text of [pve.options.token.split("=")[1]!, WORK, "node_modules"]) expect(saved).not.toContain(text);
    expect(String(stack.state.shop!.outputs.__provider).length).toBeLessThan(5000);

    const before = pve.requests.length;
    stack.env = { PVE_TOKEN: pve.addToken("drover@pve!second") };
    pve.access.tokens.delete("drover@pve!lab");
    renameSync(folder, `${folder}-moved`);
    stack.folder = folder = `${folder}-moved`;
    // Another release has other chunks behind the same entry point.
    const dist = join(folder, "node_modules/drover/dist");
    renameSync(join(dist, "pulumi.js"), join(dist, `pulumi-after-${format}.js`));
    writeFileSync(join(dist, "pulumi.js"), `export * from "./pulumi-after-${format}.js";`);
    const elsewhere = pve.guest("db").node === "pve3" ? "pve1" : "pve3";
    pve.move("db", elsewhere);

    await stack.refresh();
    expect(stack.state.shop!.outputs.vms).toMatchObject({ db: { host: elsewhere } });
    expect(await stack.up()).toEqual({ shop: "same", port: "same" });
    expect(writesSince(before)).toEqual([]);
    await stack.destroy();
    expect(pve.truth()).toEqual([]);
    expect(pve.violations).toEqual([]);
  });

  it("makes one VM of a create that was killed, and keeps it when the resource is replaced", async () => {
    const resource = fleetOf([{ name: "db" }]);
    const stack = stackOf(format, { shop: resource });
    const stop = pve.watch(() => pve.truth().length > 0 && void stack.host?.kill());
    await expect(stack.up()).rejects.toThrow(/UNAVAILABLE|CANCELLED/);
    stop();
    await pve.idle();
    expect(stack.state).toEqual({});
    const { vmid } = pve.truth()[0]!;

    await stack.up();
    const built = pve.truth();
    expect(built).toMatchObject([{ vmid, name: "db", status: "running" }]);
    const { ipconfig0 } = built[0]!.config;
    expect(ipconfig0).toContain("ip=192.0.2.2/24");

    stack.config = { resources: { renamed: fleetOf([{ name: "db" }, { name: "cache" }]) } };
    expect(await stack.up()).toEqual({ renamed: "create", shop: "delete" });
    expect(pve.truth()).toMatchObject([{ vmid, boots: built[0]!.boots, config: { ipconfig0 } }, { name: "cache" }]);
    expect(pve.guest("cache").config.ipconfig0).toContain("ip=192.0.2.3/24");
  });
});

describe("the provider", () => {
  it("hands the engine a half-made fleet that it can finish or delete, with a token from the stack's config", async () => {
    const vms = [{ name: "legacy", adopt: true, networks: null }, { name: "db" }];
    const stack = stackOf("mjs", { shop: fleetOf(vms, clusterWith({ config: "token" })) });
    stack.env = {};
    stack.config.token = pve.options.token;
    pve.addGuest({ vmid: 123, name: "legacy" });
    const stop = pve.intercept(({ route }) => {
      if (route.endsWith("/status/start")) throw new Failure("start failed: no more memory");
    });
    await expect(stack.up()).rejects.toThrow(/no more memory/);
    stop();
    const half = stack.state.shop!;
    expect(half.outputs).toMatchObject({ finished: false, __provider: expect.stringContaining("drover/pulumi") });

    expect(await stack.up()).toEqual({ shop: "update" });
    expect(stack.state.shop).toMatchObject({
      id: half.id,
      outputs: { finished: true, vms: { legacy: { id: "123" } } },
    });
    expect(pve.truth()).toMatchObject([{ vmid: 123, boots: 1 }, { status: "running" }]);
    await stack.withHost((host) => host.delete(half));
    expect(pve.truth()).toEqual([]);
  });

  it("checks what it can of unknown inputs in a preview, and calls nothing", async () => {
    const vms = [{ name: UNKNOWN, cpus: UNKNOWN }, UNKNOWN, { name: UNKNOWN, memroy: "1GiB" }];
    const stack = stackOf("mjs", { shop: fleetOf([]) });
    const { type, inputs } = (await stack.runProgram()).resources.shop!;
    expect(type).toBe("pulumi-nodejs:dynamic/drover:Fleet");
    const state = { id: "a", outputs: { ...inputs, version: 1, owner: "a", finished: true, vms: {} } };
    await stack.withHost(async (host) => {
      expect(await host.check({ ...inputs, fleet: { name: "shop", vms } })).toEqual([
        { property: "fleet.vms[2].memroy", reason: 'Unknown field. Did you mean "memory"?' },
      ]);
      expect(await host.diff(state, { ...inputs, fleet: UNKNOWN })).toBe("update");
    });
    expect(pve.requests).toEqual([]);
  });
});

it("keeps the example's VMIDs through a rename, with a fresh machine for each run", async () => {
  cpSync("examples/pulumi-proxmox", folder, { recursive: true });
  const stack = new Stack(folder, "index.mjs");
  stack.config = { endpoints: pve.options.endpoints, ca: pve.options.ca };
  stack.env = { PVE_TOKEN: pve.options.token };
  await stack.up();
  const { database, ...others } = vmids();
  expect(Object.values(vmids())).toEqual(["4000", "4001", "4002"]);
  const { volumes } = pve.truth().find(({ name }) => name === "database")!;

  const file = join(folder, "vms/database.yaml");
  const original = readFileSync(file, "utf8");
  forgetStore();
  writeFileSync(file, original.replace("name: database", "name: db\nformerly: [database]"));
  expect(await stack.up()).toEqual({ homelab: "update" });
  expect(vmids()).toEqual({ db: database, ...others });
  expect(pve.truth().find(({ name }) => name === "db")!.volumes).toEqual(volumes);

  forgetStore();
  const before = pve.requests.length;
  expect(await stack.up()).toEqual({ homelab: "same" });
  expect(writesSince(before)).toEqual([]);
  expect((await stack.runProgram()).outputs).toEqual({ vmids: vmids() });

  forgetStore();
  await stack.destroy();
  expect(pve.truth()).toEqual([]);
});
