import { describe, expect, it } from "vitest";
import { actions, small, vmFleet, webFleet } from "../support/cluster.js";
import { drover, read, setUp, setUpRunning, write, yes } from "./support.js";

const bigger = webFleet({ vm: { memory: "2GiB" } });
const reimaged = webFleet({ count: 2, vm: { image: "ubuntu" } });

describe("plan", () => {
  it("exits with 2 on changes only under --detailed-exitcode, and writes nothing", async () => {
    const { lab } = setUp();
    expect(await drover("plan")).toMatchObject({ code: 0, stdout: expect.stringContaining("Plan: 6 to create.") });
    expect((await drover("plan --detailed-exitcode")).code).toBe(2);
    expect(lab.truth()).toEqual([]);
    await drover("apply --yes");
    expect(await drover("plan --detailed-exitcode")).toMatchObject({ code: 0, stdout: "No changes.\n" });
  });

  it("exits with 1 if a key is blocked, as apply does", async () => {
    const { lab } = await setUpRunning();
    lab.setReachable("b", false);
    for (const command of ["plan", "plan --detailed-exitcode", "apply --yes"]) {
      const { code, json } = await drover(`${command} --json`);
      expect([code, json().blocked.length], command).toEqual([1, 2]);
    }
  });

  it("prints Markdown while it saves the plan", async () => {
    setUp();
    const { stdout } = await drover("plan --markdown --out plan.json");
    expect(stdout).toMatch(/^\*\*Plan: 6 to create.\*\*\n\n```diff\n\+ create/);
    expect(JSON.parse(read("plan.json")).steps).toHaveLength(6);
  });
});

describe("apply", () => {
  it("needs --yes without a terminal", async () => {
    const { lab } = setUp();
    const { code, stdout, stderr } = await drover("apply");
    expect([code, stdout, lab.truth()]).toEqual([1, "", []]);
    expect(stderr).toMatch(/6 to create.*Add --yes/s);
  });

  it.each(["no\n", "\n", "", "yesterday\n"])("changes nothing on the answer %j", async (text) => {
    const { lab } = setUp();
    expect((await drover("apply", { answer: () => text })).code).toBe(1);
    expect(lab.truth()).toEqual([]);
  });

  it("goes ahead on a yes, and does not ask when there is nothing to do", async () => {
    const { lab } = setUp();
    expect((await drover("apply", yes)).code).toBe(0);
    expect(lab.truth()).toHaveLength(6);
    expect(await drover("apply")).toMatchObject({ code: 0, stdout: "No changes.\n" });
  });

  it("refuses what has come to be needed while the person was reading", async () => {
    const { lab, vm } = await setUpRunning();
    write("fleet.yaml", webFleet({ count: 7 }));
    const answer = () => {
      lab.setState("web-1", "stopped");
      return "yes\n";
    };
    const { code, json } = await drover("apply --json", { answer });
    expect([code, json().error.code, vm("web-1").state, vm("web-7")]).toEqual([
      1,
      "plan-changed",
      "stopped",
      undefined,
    ]);
  });

  it("prints only JSON on standard output, with progress on standard error", async () => {
    setUp();
    const { json, stderr } = await drover("apply --yes --json");
    expect(json().vms).toHaveLength(6);
    expect(stderr).toContain("done     create web-1");
  });

  it("says how things stand when a step fails", async () => {
    const { lab } = await setUpRunning();
    write("fleet.yaml", bigger);
    lab.intercept((call, next) =>
      call.writes && call.vm === "web-3" ? Promise.reject(new Error("No room.")) : next(),
    );
    const { code, json, stderr } = await drover("apply --yes --json");
    expect([code, json().error.code]).toEqual([1, "apply-failed"]);
    expect(json().steps.find(({ key }) => key === "web-3").outcome).toBe("failed");
    expect(stderr).toMatch(/Error: \d of 6 steps done.*No room\./s);
    expect(stderr).not.toMatch(/^\s+at /m);
  });

  it("limits itself to --group and --key, and keeps --note in the history", async () => {
    const { lab } = await setUpRunning();
    write("fleet.yaml", bigger);
    expect((await drover(["apply", "--yes", "--key", "web-2", "--key", "web-4", "--note", "commit 4f2a"])).code).toBe(
      0,
    );
    expect(
      lab
        .truth()
        .flatMap(({ name, memoryMiB }) => (memoryMiB > 1024 ? name : []))
        .sort(),
    ).toEqual(["web-2", "web-4"]);
    expect((await drover("history --key web-2")).stdout).toMatch(/commit 4f2a\n.*update web-2.*1GiB → 2GiB/);
    expect((await drover("history --json --since 1h")).json()).toHaveLength(2);
    expect((await drover("plan --group wbe")).stderr).toContain('Did you mean "web"?');
  });
});

describe("a saved plan", () => {
  it("is applied, and nothing beyond it", async () => {
    const { vm } = await setUpRunning();
    write("fleet.yaml", bigger);
    await drover("plan --out plan.json");
    write("fleet.yaml", webFleet({ vm: { memory: "3GiB" } }));
    expect((await drover("apply --plan plan.json --yes --json")).json().error.code).toBe("plan-changed");
    write("fleet.yaml", bigger);
    expect((await drover("apply --plan plan.json")).code).toBe(1);
    expect(vm("web-1").memoryMiB).toBe(1024);
    expect((await drover("apply --plan plan.json --yes")).code).toBe(0);
    expect(vm("web-1").memoryMiB).toBe(2048);
  });

  it("keeps its --key, and binds also when it is empty", async () => {
    const { vm } = await setUpRunning();
    await drover("plan --out empty.json");
    write("fleet.yaml", bigger);
    expect((await drover("apply --plan empty.json --json")).json().error.code).toBe("plan-changed");
    await drover("plan --key web-1 --out plan.json");
    expect((await drover("apply --plan plan.json --yes")).code).toBe(0);
    expect([vm("web-1").memoryMiB, vm("web-2").memoryMiB]).toEqual([2048, 1024]);
  });

  it("is read as PowerShell's > saves it", async () => {
    const { lab } = setUp();
    const { stdout } = await drover("plan --json");
    write("plan.json", Buffer.from(`\uFEFF${stdout.replaceAll("\n", "\r\n")}`, "utf16le"));
    expect((await drover("apply --plan plan.json --yes")).code).toBe(0);
    expect(lab.truth()).toHaveLength(6);
  });

  it.each([
    ["Plan: 6 to create.", "This is not JSON"],
    ['{ "error": { "code": "timeout" } }', "steps: This is required"],
    ['{ "version": 9 }', "from a newer Drover"],
  ])("is refused if it is %s", async (text, message) => {
    const { lab } = setUp();
    write("plan.json", text);
    const { code, stderr } = await drover("apply --plan plan.json --yes");
    expect([code, lab.truth()]).toEqual([1, []]);
    expect(stderr).toContain(message);
  });
});

describe("data loss", () => {
  it("is refused before the question, with an entry that the flag takes as it is printed", async () => {
    const { vm } = await setUpRunning({ fleet: webFleet({ count: 2 }) });
    write("fleet.yaml", reimaged);
    const { code, stderr } = await drover("apply", yes);
    expect([code, vm("web-1").image]).toEqual([1, "debian"]);
    expect(stderr).not.toContain("Type yes");
    const flags = [...stderr.matchAll(/add (.*) to allowDataLoss/g)].flatMap(([, it]) => ["--allow-data-loss", it!]);
    expect((await drover(["apply", "--yes", ...flags])).code).toBe(0);
    expect(vm("web-1").image).toBe("ubuntu");
  });

  it("is allowed no further than the entry says", async () => {
    const disks = [{ name: "logs", size: "1GiB" }];
    const { vm } = await setUpRunning({ fleet: webFleet({ count: 3, vm: { disks } }) });
    write("fleet.yaml", webFleet({ count: 2, vm: { disks, image: "ubuntu" } }));
    const args = ["apply", "--yes", "--json", "--allow-data-loss", "{ group: web, rootDisk: true }"];
    expect((await drover(args)).json().error.problems).toMatchObject([{ path: "web-3" }]);
    expect((await drover([...args, "--allow-data-loss", "web-3"])).code).toBe(0);
    expect([vm("web-1").image, vm("web-3")]).toEqual(["ubuntu", undefined]);
  });

  it("refuses a misspelt entry, which would otherwise allow everything", async () => {
    const { vm } = await setUpRunning({ fleet: webFleet({ count: 2 }) });
    write("fleet.yaml", reimaged);
    write("allow.yaml", "# Debian is at its end.\n- { group: web, rootdisk: true }\n");
    const fromFile = await drover("apply --yes --allow-data-loss-file allow.yaml");
    expect(fromFile.stderr).toMatch(/allow.yaml:2: rootdisk: Unknown field. Did you mean "rootDisk"/);
    const fromFlag = await drover(["apply", "--yes", "--allow-data-loss", "{ group: web, rootdisk: true }"]);
    expect(fromFlag.stderr).toContain('Did you mean "rootDisk"');
    expect(vm("web-1").image).toBe("debian");
  });
});

describe("several fleets", () => {
  async function setUpTwo() {
    const project = setUp({ fleet: webFleet({ count: 2 }) });
    write("mail/fleet.yaml", { ...vmFleet(), name: "post" });
    write("mail/mx.yaml", { name: "mx", ...small });
    write("drover.yaml", { ...project.config, fleets: ["fleet.yaml", "mail"] });
    return project;
  }

  it("are planned, saved and applied together", async () => {
    const { lab } = await setUpTwo();
    expect((await drover("plan --out plan.json")).stdout).toMatch(/^Fleet shop\n.*\nFleet post\n/s);
    const result = (await drover("apply --plan plan.json --yes --json")).json();
    expect(actions(result)).toEqual(["create web-1", "create web-2", "create mx"]);
    expect(lab.truth().map(({ fleet }) => fleet)).toEqual(["shop", "shop", "post"]);
  });

  it("stop at a failure, and show the later fleet's steps as skipped", async () => {
    const { lab, vm } = await setUpTwo();
    lab.intercept((call, next) => (call.writes && call.vm === "web-2" ? Promise.reject(new Error("No.")) : next()));
    const { code, json } = await drover("apply --yes --json");
    expect([code, json().steps.at(-1).outcome, vm("mx")]).toEqual([1, "skipped", undefined]);
  });

  it("need --fleet only where a key or group does not tell", async () => {
    const { lab, config } = await setUpTwo();
    await drover("apply --yes");
    expect(actions((await drover("restart --key mx --yes --json")).json())).toEqual(["update mx"]);
    expect((await drover("destroy --yes")).stderr).toContain("Name a fleet with --fleet");
    expect((await drover("destroy --yes --fleet psot")).code).toBe(1);
    write("drover.yaml", config);
    expect((await drover("destroy --yes --fleet post")).code).toBe(0);
    expect(lab.truth().map(({ fleet }) => fleet)).toEqual(["shop", "shop"]);
  });

  it("are refused if two have one name, since each would delete the other's VMs", async () => {
    const { lab } = await setUpTwo();
    write("mail/fleet.yaml", vmFleet());
    expect((await drover("apply --yes")).stderr).toContain('both the fleet "shop"');
    expect(lab.truth()).toEqual([]);
  });
});
