import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, it } from "vitest";
import { folderWith } from "../../embed/folder.js";
import { environmentOf, restoreRelease } from "../../embed/released.js";
import { endCommands } from "../../lab/command.js";
import { type StandIn, startProxmox } from "../../lab/proxmox/index.js";
import { terraform, tofu, writeConfiguration } from "./engines.js";

let pve: StandIn;

beforeEach(async () => {
  pve = await startProxmox({ lagMs: 0 });
});

afterEach(async () => {
  await endCommands();
  await pve.stop();
});

function configure(folder: string, resources: string): void {
  const drivers = [{ type: "proxmox", ...pve.options, vmids: [4000, 4099] }];
  const pools = { lan: { cidr: "192.0.2.0/24", gateway: "192.0.2.1" }, ids: { range: [1, 9] } };
  writeConfiguration(folder, { drivers, store: { type: "file", path: ".drover" }, pools }, resources);
}

/** A fleet whose VMs are given by name, with the rest of each in HCL. */
const fleetOf = (vms: Record<string, string>, rest = "", name = "shop"): string => `resource "drover_fleet" "${name}" {
  fleet = {
    name     = "${name}"
    defaults = { image = "debian-12", memory = "1GiB", networks = [{ network = "vmbr0", pool = "lan" }] }
    vms      = [${Object.entries(vms).map(([vm, fields]) => `{ name = "${vm}", ${fields} }`)}]
  }
  ${rest}
}
`;

const stateIn = (folder: string): string => readFileSync(join(folder, "terraform.tfstate"), "utf8");
const names = (): string[] => pve.truth().map(({ name }) => name!);

describe.each([tofu, terraform])("$name", (engine) => {
  const apply = (folder: string, ...args: string[]) => engine.run(folder, "apply", "-auto-approve", ...args);

  async function projectWith(resources: string): Promise<string> {
    const folder = folderWith();
    configure(folder, resources);
    await engine.run(folder, "init");
    return folder;
  }

  it("keeps known what a change leaves alone, prints no sensitive value, and binds a saved plan", async () => {
    const dependant = `resource "terraform_data" "dependant" {
      triggers_replace = [for key in ["db", "web"] : [drover_fleet.shop.vms[key].id, drover_fleet.shop.vms[key].address]]
    }`;
    const others = `${dependant}\n${fleetOf({ blog: "" }, "", "blog")}`;
    const folder = await projectWith(
      fleetOf({ db: "", web: "", old: 'description = sensitive("hunter2-a")' }) + others,
    );
    await apply(folder);

    const changed = {
      db: 'memory = "2GiB"',
      web: "",
      renamed: 'formerly = ["old"], description = sensitive("hunter2-b")',
    };
    configure(folder, fleetOf({ ...changed, cache: "" }) + others);
    const { output } = await engine.run(folder, "plan", "-out=reviewed");
    expect(output).toContain("0 to add, 1 to change, 0 to destroy");
    expect(output).toMatch(/update db on pve\d RESTART/);
    expect(output).not.toContain("hunter2");

    pve.guest("web").config.memory = "4096";
    const before = pve.requests.length;
    await expect(apply(folder, "reviewed")).rejects.toThrow(/reviewed_steps: new element "web"/);
    expect(pve.requests.slice(before).filter(({ writes }) => writes)).toEqual([]);

    pve.guest("web").config.memory = "1024";
    await engine.run(folder, "plan", "-out=reviewed");
    pve.move("web", pve.guest("web").node === "pve3" ? "pve1" : "pve3");
    await apply(folder, "reviewed");
    expect([pve.guest("db").config.memory, pve.guest("web").boots]).toEqual(["2048", 1]);
    expect(names().sort()).toEqual(["blog", "cache", "db", "renamed", "web"]);
    await engine.run(folder, "plan", "-detailed-exitcode");
  });

  it("plans a destroy and a replacement, so that protect shows before either begins", async () => {
    const folder = await projectWith(fleetOf({ db: "protect = true" }));
    await apply(folder);
    for (const flag of ["-destroy", "-replace=drover_fleet.shop"]) {
      await expect(engine.run(folder, "plan", flag)).rejects.toThrow(/db: It is protected/);
    }
    configure(folder, fleetOf({ db: "" }));
    await apply(folder);
    const { smbios1 } = pve.guest("db").config;
    expect((await engine.run(folder, "plan", "-destroy")).output).toMatch(/delete db .*LOSES root disk/);
    await apply(folder, "-replace=drover_fleet.shop");
    expect(pve.guest("db").config.smbios1).not.toBe(smbios1);
  });

  it("finds no changes in state that the first release wrote", async () => {
    const folder = folderWith();
    restoreRelease("terraform", folder, pve);
    engine.env = environmentOf(pve);
    await engine.run(folder, "init");
    expect((await engine.run(folder, "plan", "-detailed-exitcode")).output).toContain("No changes.");
    await apply(folder, "-destroy");
    expect(names()).toEqual([]);
  });
});

describe("the provider", () => {
  it("spares the VMs of one workspace when another comes and goes, or refuses it", async () => {
    const folder = folderWith();
    configure(folder, fleetOf({ db: "" }));
    await terraform.run(folder, "init");
    await terraform.run(folder, "apply", "-auto-approve");
    await terraform.run(folder, "workspace", "new", "copy");
    configure(folder, fleetOf({ db: "" }, "take_over = false"));
    await expect(terraform.run(folder, "plan")).rejects.toThrow(/belongs to the stack .*workspace default/);
    configure(folder, fleetOf({ db: "" }));
    expect((await terraform.run(folder, "apply", "-auto-approve")).output).toMatch(/shared with .*workspace default/);
    await terraform.run(folder, "destroy", "-auto-approve");
    expect(names()).toEqual(["db"]);
  });

  it("reports faults before it connects, and allows only the loss that is named", async () => {
    const folder = folderWith();
    configure(folder, fleetOf({ db: "cpus = 0.1, tag = []" }));
    await tofu.run(folder, "init");
    await expect(tofu.run(folder, "validate")).rejects.toThrow(/vms\[0\].cpus: Expected a whole.*Did you mean "tags"/);

    configure(folder, fleetOf({ db: 'disks = [{ name = "logs", size = "1GiB" }]' }));
    await tofu.run(folder, "apply", "-auto-approve");
    const allowed = 'allow_data_loss = ["web", { key = "db", disks = ["logs"] }]';
    configure(folder, fleetOf({ db: 'disks = [], image = "debian-13"' }, allowed));
    await expect(tofu.run(folder, "plan")).rejects.toThrow(/it loses root disk/);
    configure(folder, fleetOf({ db: "disks = []" }, allowed));
    expect((await tofu.run(folder, "apply", "-auto-approve")).output).toContain("LOSES disk logs");
  });

  it("plans around unknown values, saves an interrupted update as unfinished, and restores a lost store", async () => {
    const vm = `description = "Number \${drover_allocation.it.value}"`;
    const allocation = `resource "drover_allocation" "it" {
      pool = "ids"
      key  = "db"
    }
    output "number" { value = drover_allocation.it.value }
    `;
    const folder = folderWith();
    configure(folder, allocation + fleetOf({ db: `${vm}, state = "stopped"` }));
    await tofu.run(folder, "init");
    await tofu.run(folder, "apply", "-auto-approve");
    expect(pve.guest("db").config.description).toContain("Number 1");

    configure(folder, allocation + fleetOf({ db: vm }));
    rmSync(join(folder, ".drover"), { recursive: true });
    const { pid, ended } = tofu.start(folder, "apply", "-auto-approve");
    const stop = pve.intercept(async ({ route }) => {
      if (!route.endsWith("/status/start")) return;
      process.kill(-pid, "SIGINT");
      await ended;
    });
    expect((await ended).output).toContain("aborted");
    stop();
    expect(stateIn(folder)).toMatch(/"finished": ?false/);
    expect(await tofu.outputOf(folder, "number")).toBe("1");
    const { status, output } = await tofu.try(folder, "plan", "-detailed-exitcode");
    expect([status, output]).toEqual([2, expect.stringContaining("0 to add, 1 to change, 0 to destroy")]);
  });
});
