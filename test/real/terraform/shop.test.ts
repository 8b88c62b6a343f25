import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, describe, expect, it } from "vitest";
import { endCommands } from "../../lab/command.js";
import { type Lab, startLab } from "../../lab/libvirt/index.js";
import { tofu } from "./engines.js";

const folder = mkdtempSync(join(tmpdir(), "drover-shop-"));
const NAMES = ["web-1", "web-2", "web-3", "web-4"];
// It takes its time, so that a tunnel that ended with its own step would be gone.
const SMOKE_TEST = `setTimeout(async () => {
  const { URL: url } = process.env;
  require("fs").writeFileSync("seen.json", JSON.stringify({ url, guest: await (await fetch(url)).json() }));
}, 2000);`;

let lab: Lab;
let addresses: string[] = [];

function configure(overrides: object = {}): void {
  const { hosts, ssh } = lab.driverOptions;
  const variables = { hosts, ssh, bastion: "host1", lan: lab.pool(), image: "base.qcow2", memory: "256MiB" };
  const all = { ...variables, smoke_test: "node smoke-test.cjs", ...overrides };
  writeFileSync(join(folder, "terraform.tfvars.json"), JSON.stringify(all));
}

/** Every domain as virsh lists it. */
async function domains(): Promise<{ host: string; name: string; uuid: string }[]> {
  const lists = lab.hosts.map(async ({ name: host }) => {
    const lines = (await lab.virsh(host, ["list", "--all", "--uuid", "--name"])).split("\n").filter(Boolean);
    return lines.map((line) => ({ host, uuid: line.trim().split(/\s+/)[0]!, name: line.trim().split(/\s+/)[1]! }));
  });
  return (await Promise.all(lists)).flat().sort((a, b) => a.name.localeCompare(b.name));
}

const askGuests = (timeoutMs?: number) => Promise.all(addresses.map((address) => lab.health(address, timeoutMs)));
const countAnswering = async (): Promise<number> => (await askGuests(2000)).filter(Boolean).length;

beforeAll(async () => {
  lab = await startLab({ folder: join(tmpdir(), "drover-lab-terraform"), hosts: 2 });
  cpSync("examples/terraform-provider/shop", folder, { recursive: true });
  writeFileSync(join(folder, "smoke-test.cjs"), SMOKE_TEST);
  await tofu.run(folder, "init");
}, 900_000);

afterEach(endCommands);
afterAll(async () => {
  await lab?.stop();
  rmSync(folder, { recursive: true, force: true });
});

describe("the example configuration, from first apply to destroy", { timeout: 900_000 }, () => {
  it("taints nothing when a create fails, and the next apply finishes with the same VMs", async () => {
    configure({ health_timeout: "100ms" });
    const failed = await tofu.try(folder, "apply", "-auto-approve");
    expect(failed.status).toBe(1);
    expect(failed.output).toContain("The VMs that were made are kept.");
    expect(readFileSync(join(folder, "terraform.tfstate"), "utf8")).not.toContain("tainted");
    const made = await domains();
    expect(made).not.toEqual([]);

    configure();
    expect((await tofu.run(folder, "apply", "-auto-approve")).output).toContain("0 destroyed");
    const all = await domains();
    expect(all.map(({ name }) => name)).toEqual(NAMES);
    expect(all).toEqual(expect.arrayContaining(made));
    addresses = Object.values(await tofu.outputOf<Record<string, string>>(folder, "addresses"));
    expect((await askGuests(30_000)).map((guest) => guest?.hostname)).toEqual(NAMES);
  });

  it("gives ten parallel allocations ten values", async () => {
    const ports = await tofu.outputOf<string[]>(folder, "ports");
    expect(new Set(ports).size).toBe(10);
    for (const port of ports) expect(port).toMatch(/^20\d{3}$/);
  });

  it("keeps the tunnel open until its dependant has finished, then closes it and saves no port", async () => {
    const { url, guest } = JSON.parse(readFileSync(join(folder, "seen.json"), "utf8"));
    expect(guest.hostname).toBe("web-1");
    expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/$/);
    await expect(fetch(url)).rejects.toMatchObject({ cause: { code: "ECONNREFUSED" } });
    expect(readFileSync(join(folder, "terraform.tfstate"), "utf8")).not.toContain("127.0.0.1");
  });

  it("plans no changes after virsh has migrated a VM", async () => {
    const { host, name, uuid } = (await domains())[0]!;
    const target = lab.hosts.find((other) => other.name !== host)!;
    const flags = ["--live", "--persistent", "--undefinesource", "--unsafe", "--migrateuri", `tcp://${target.address}`];
    const client = `qemu+ssh://${target.name}/system`;
    await lab.shell(host, `virsh migrate ${flags.join(" ")} ${name} ${client}`);
    expect(await domains()).toContainEqual({ host: target.name, name, uuid });
    expect((await tofu.run(folder, "plan", "-detailed-exitcode")).output).toContain("No changes.");
  });

  it("keeps half of the guests answering while a saved plan changes their memory", async () => {
    const before = { domains: await domains(), guests: await askGuests(30_000) };
    configure({ memory: "320MiB" });
    expect((await tofu.run(folder, "plan", "-out=plan")).output).toMatch(
      /update web-1 on host\d RESTART why: a change of memory/,
    );

    const counts: number[] = [];
    let applying = true;
    const applied = tofu.run(folder, "apply", "plan").finally(() => {
      applying = false;
    });
    const watch = async (): Promise<void> => {
      while (applying) {
        // The guests are not asked at one instant. A real breach lasts a whole boot, and so shows on a second look.
        const count = await countAnswering();
        counts.push(count >= 2 ? count : await countAnswering());
        await sleep(250);
      }
    };
    await Promise.all([applied, watch()]);

    expect(Math.min(...counts)).toBeGreaterThanOrEqual(2);
    expect(Math.min(...counts)).toBeLessThan(4);
    expect(await domains()).toEqual(before.domains);
    for (const [index, guest] of (await askGuests(30_000)).entries()) {
      expect(guest?.memoryKiB).toBeGreaterThan(before.guests[index]!.memoryKiB);
    }
  });

  it("leaves no domain and no volume after destroy", async () => {
    await tofu.run(folder, "destroy", "-auto-approve");
    expect(await domains()).toEqual([]);
    expect(await lab.volumes("host1", "shared")).toEqual(["base.qcow2"]);
  });
});
