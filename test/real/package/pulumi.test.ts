import { cpSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { environmentOf, restoreRelease } from "../../embed/released.js";
import { endCommands } from "../../lab/command.js";
import { Failure, type StandIn, startProxmox } from "../../lab/proxmox/index.js";
import { installPulumi, Pulumi } from "../../lab/pulumi/index.js";
import { type FORMATS, installIn, oldest, pinned, TARBALL, WORK, writeProgram } from "./installs.js";
import { deleteWithConfig } from "./provider-host.js";

let installed: string;
let pve: StandIn;

const vmids = (): Record<string, string> => Object.fromEntries(pve.truth().map((vm) => [vm.name, String(vm.vmid)]));
const writesSince = (count: number): unknown[] => pve.requests.slice(count).filter(({ writes }) => writes);

beforeAll(async () => {
  await installPulumi();
  installed = await installIn("pulumi", [TARBALL, pinned("@pulumi/pulumi"), pinned("proxmox-api")]);
});

beforeEach(async () => {
  pve = await startProxmox({ lagMs: 0 });
});

afterEach(async () => {
  await endCommands();
  await pve.stop();
});

const clusterWith = (token: object = { env: "PVE_TOKEN" }): object => ({
  drivers: [{ type: "proxmox", ...pve.options, token, vmids: [4000, 4099] }],
  store: { type: "file", path: ".drover" },
  pools: { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1" }, vmid: { range: [5000, 5099] } },
});

function fleetOf(vms: object[], rest: object = {}): object {
  const defaults = { image: "debian-12", cpus: 1, memory: "1GiB", networks: [{ network: "vmbr0", pool: "lan" }] };
  return { kind: "fleet", cluster: clusterWith(), fleet: { name: "shop", defaults, vms }, ...rest };
}

const allocation = (): object => ({ kind: "allocation", cluster: clusterWith(), pool: "vmid", key: "nas" });

function emptyProject(parent = installed): Pulumi {
  const pulumi = new Pulumi(mkdtempSync(join(parent, "project-")), folderWith());
  pulumi.env = environmentOf(pve);
  return pulumi;
}

function declare(pulumi: Pulumi, resources: object): void {
  pulumi.env.RESOURCES = JSON.stringify(resources);
}

async function projectWith(resources: object, format: (typeof FORMATS)[number] = "mjs", parent = installed) {
  const pulumi = emptyProject(parent);
  const main = writeProgram(pulumi.folder, "stack", format);
  writeFileSync(join(pulumi.folder, "Pulumi.yaml"), `name: lab\nruntime: nodejs\nmain: ${main}\n`);
  declare(pulumi, resources);
  await pulumi.run("stack", "init", "dev");
  return pulumi;
}

describe("a stack", () => {
  it("saves no logic, path or credential, and so outlives a new token, a move and an upgrade", async () => {
    pve.addGuest({ vmid: 5000, name: "stranger" });
    const pulumi = await projectWith({ shop: fleetOf([{ name: "db" }, { name: "web" }]), nas: allocation() });
    await pulumi.up();
    const saved = await pulumi.resources();
    expect(saved.shop!.outputs.vms).toMatchObject({ db: { id: vmids().db }, web: { id: vmids().web } });
    expect(saved.nas!.outputs.value).toBe("5001");
    for (const text of [pve.options.token.split("=")[1]!, "node_modules", `${WORK}/pulumi/node`]) {
      expect(JSON.stringify([saved.shop!.outputs, saved.nas!.outputs])).not.toContain(text);
    }

    const before = pve.requests.length;
    pulumi.env.PVE_TOKEN = pve.addToken("drover@pve!second");
    pve.access.tokens.delete("drover@pve!lab");
    renameSync(installed, `${installed}-moved`);
    pulumi.folder = pulumi.folder.replace(installed, `${installed}-moved`);
    installed = `${installed}-moved`;
    // Another release has other chunks behind the same entry point.
    const dist = join(installed, "node_modules/drover/dist");
    renameSync(join(dist, "pulumi.js"), join(dist, "pulumi-after.js"));
    writeFileSync(join(dist, "pulumi.js"), 'export * from "./pulumi-after.js";');
    const elsewhere = pve.guest("db").node === "pve3" ? "pve1" : "pve3";
    pve.move("db", elsewhere);

    await pulumi.run("stack", "select", "dev");
    await pulumi.run("refresh", "--yes", "--skip-preview");
    expect((await pulumi.resources()).shop!.outputs.vms).toMatchObject({ db: { host: elsewhere } });
    await pulumi.up("--expect-no-changes");
    expect(writesSince(before)).toEqual([]);
    await pulumi.destroy();
    expect([vmids(), pve.violations]).toEqual([{ stranger: "5000" }, []]);
  });

  it("makes one VM of an up that was killed, and keeps it through an alias and a new resource name", async () => {
    const pulumi = await projectWith({ shop: fleetOf([{ name: "db" }]) });
    const up = pulumi.start("up", "--yes", "--skip-preview");
    const stop = pve.watch(() => {
      if (pve.truth().length === 0) return;
      stop();
      pulumi.kill(up);
    });
    expect((await up.ended).status).toBeNull();
    await pve.idle();
    const { vmid } = pve.truth()[0]!;

    await pulumi.run("cancel", "--yes");
    expect((await pulumi.up()).output).not.toContain("shared with");
    const built = pve.truth();
    expect(built).toMatchObject([{ vmid, name: "db", status: "running" }]);
    const { ipconfig0 } = built[0]!.config;
    expect(ipconfig0).toContain("ip=192.0.2.2/24");

    declare(pulumi, { aliased: fleetOf([{ name: "db" }], { options: { aliases: [{ name: "shop" }] } }) });
    await pulumi.up("--expect-no-changes");
    declare(pulumi, { renamed: fleetOf([{ name: "db" }, { name: "cache" }]) });
    expect((await pulumi.up()).output).toMatch(/1 created.*1 deleted/);
    expect(pve.truth()).toMatchObject([{ vmid, boots: built[0]!.boots, config: { ipconfig0 } }, { name: "cache" }]);
    await pulumi.destroy();
    expect(pve.truth()).toEqual([]);
  });

  it("saves a half-made fleet and finishes it, as CommonJS on the oldest SDK that Drover allows", async () => {
    const parent = await installIn("oldest-pulumi", [TARBALL, oldest("@pulumi/pulumi"), oldest("proxmox-api")]);
    pve.addGuest({ vmid: 123, name: "legacy" });
    const vms = [{ name: "legacy", adopt: true, networks: null }, { name: "db" }];
    const pulumi = await projectWith({ shop: fleetOf(vms) }, "cjs", parent);
    const stop = pve.intercept(({ route }) => {
      if (route.endsWith("/status/start")) throw new Failure("start failed: no more memory");
    });
    await expect(pulumi.up()).rejects.toThrow(/no more memory/);
    stop();
    const half = (await pulumi.resources()).shop!;
    expect(half.outputs.finished).toBe(false);

    expect((await pulumi.up()).output).toContain("1 updated");
    expect(pve.truth()).toMatchObject([{ vmid: 123, boots: 1 }, { status: "running" }]);
    // Had the null not arrived, the adopted VM would have the defaults' address.
    expect(pve.guest("legacy").config.ipconfig0).toBeUndefined();

    const outputs = { ...half.outputs, cluster: clusterWith({ config: "token" }) };
    await deleteWithConfig(pulumi.folder, { ...half, outputs }, { "lab:token": pve.options.token });
    expect(pve.truth()).toEqual([]);
  });

  it("keeps a secret input out of its state and its output", async () => {
    const withSecret = (secret: string) => ({ shop: fleetOf([{ name: "db", description: { secret } }]) });
    const pulumi = await projectWith(withSecret("hunter2-first"));
    const created = await pulumi.up("--diff");
    declare(pulumi, withSecret("hunter2-second"));
    const updated = await pulumi.up("--diff");
    expect(updated.output).toContain("a change of description");
    expect(pve.guest("db").config.description).toContain("hunter2-second");
    expect(created.output + updated.output + JSON.stringify(await pulumi.resources())).not.toContain("hunter2");
  });

  it("that the first release wrote has no diff", async () => {
    const pulumi = emptyProject();
    restoreRelease("pulumi", pulumi.folder, pve);
    await pulumi.run("stack", "init", "dev");
    await pulumi.run("stack", "import", "--file", "state.json");
    expect((await pulumi.up("--expect-no-changes")).output).toContain("3 unchanged");
    expect(writesSince(0)).toEqual([]);
    await pulumi.destroy();
    expect(pve.truth()).toEqual([]);
  });
});

describe("a preview", () => {
  it("shows the plan or the refusal of a new fleet, and only warns of what another resource may put right", async () => {
    const unknownImage = [{ name: "db", image: "no-such-template" }];
    const pulumi = await projectWith({ shop: fleetOf(unknownImage) });
    await expect(pulumi.run("preview")).rejects.toThrow(/No template/);

    const named = (name: string, vms: object[]) => fleetOf([], { fleet: { name, vms } });
    declare(pulumi, {
      nas: allocation(),
      shop: fleetOf([{ name: "web" }]),
      later: { ...named("later", unknownImage), options: { dependsOn: ["nas"] } },
      unknown: named("unknown", [{ name: "a", image: "debian-12", description: { valueOf: "nas" } }]),
    });
    const { output } = await pulumi.run("preview");
    expect(output).toMatch(/\+ create web on pve/);
    expect(output).toMatch(/unless a resource that it depends on puts it right.*No template/);
    expect(output).toContain("fleet.vms[0].description is not known yet");
    expect(writesSince(0)).toEqual([]);
  });

  it("shows restarts, losses, blocked keys and silent hosts", async () => {
    const on = (name: string, host: string) => ({ name, placement: { host } });
    const vms = [on("db", "pve1"), on("old", "pve1"), on("far", "pve3")];
    const pulumi = await projectWith({ shop: fleetOf(vms) });
    await pulumi.up();
    pve.guest("db").config.memory = "8192";
    expect((await pulumi.run("preview", "--diff")).output).toMatch(/update db on pve1 RESTART/);

    pve.setNodeUp("pve3", false);
    declare(pulumi, { shop: fleetOf([vms[0]!, vms[2]!], { allowDataLoss: [{ key: "old", rootDisk: true }] }) });
    const { output } = await pulumi.run("preview");
    expect(output).toMatch(/delete old on pve1 STOP LOSES root disk/);
    expect(output).toMatch(/far is left as it is.*pve3/);
  });
});

it("spares the VMs of a stack when a second stack of the same program comes and goes", async () => {
  const pulumi = await projectWith({ shop: fleetOf([{ name: "db" }]) });
  await pulumi.up();
  const before = vmids();
  await pulumi.run("stack", "init", "copy");
  expect((await pulumi.run("preview")).output).toContain("shared with the stack lab/dev");
  await pulumi.up();
  expect((await pulumi.destroy()).output).toContain("db is not deleted, because the stack lab/dev still has it");
  expect(vmids()).toEqual(before);
  await pulumi.destroy("--stack", "dev");
  expect(pve.truth()).toEqual([]);
});

it("keeps the example's VMIDs through a rename, with a fresh machine for each run", async () => {
  const pulumi = emptyProject();
  const forgetStore = (): void => rmSync(join(pulumi.folder, ".drover"), { recursive: true, force: true });
  cpSync("examples/pulumi-proxmox", pulumi.folder, { recursive: true });
  const config = { "homelab:endpoints": pve.options.endpoints, "homelab:ca": pve.options.ca };
  writeFileSync(join(pulumi.folder, "Pulumi.home.yaml"), JSON.stringify({ config }));
  await pulumi.run("stack", "init", "home");
  await pulumi.up();
  const { database, ...others } = vmids();
  expect(Object.values(vmids())).toEqual(["4000", "4001", "4002"]);
  const { volumes } = pve.truth().find(({ name }) => name === "database")!;

  const file = join(pulumi.folder, "vms/database.yaml");
  forgetStore();
  writeFileSync(file, readFileSync(file, "utf8").replace("name: database", "name: db\nformerly: [database]"));
  await pulumi.up();
  expect(vmids()).toEqual({ db: database, ...others });
  expect(pve.truth().find(({ name }) => name === "db")!.volumes).toEqual(volumes);
  expect(JSON.parse((await pulumi.run("stack", "output", "vmids", "--json")).stdout)).toEqual(vmids());

  forgetStore();
  await pulumi.destroy();
  expect(pve.truth()).toEqual([]);
});
