import { describe, expect, it } from "vitest";
import { vmFleet, webFleet } from "../support/cluster.js";
import { drover, read, setUpRunning, write, yes } from "./support.js";

const fence = { module: "./lab.mjs", export: "fence" };
const fleet = webFleet({ vm: { storage: "shared", failover: true } });
type Project = Awaited<ReturnType<typeof setUpRunning>>;
interface Case {
  args: string;
  prepare?(project: Project): unknown;
  isDone(project: Project): unknown;
}

const takeSnapshot = () => drover("snapshot take one");
const loseHost = ({ lab }: Project) => lab.powerOff("a");
const isEmptied = ({ lab }: Project) =>
  lab.truth().filter((it) => it.host !== "a" && it.state === "running").length === 6;
const CASES: Case[] = [
  { args: "destroy", isDone: ({ lab }) => lab.truth().length === 0 },
  { args: "restart --group web", isDone: ({ lab }) => lab.truth().every(({ boots }) => boots === 2) },
  { args: "migrate web-1 c", isDone: ({ vm }) => vm("web-1").host === "c" },
  { args: "drain a", isDone: isEmptied },
  { args: "maintain a b c --run-id one --run true", isDone: ({ namesOn }) => namesOn("c").length === 0 },
  {
    args: "rebalance",
    prepare: ({ lab, namesOn }) => namesOn("a").map((name) => lab.move(name, "b")),
    isDone: ({ namesOn }) => namesOn("a").length > 0,
  },
  { args: "failover a", prepare: loseHost, isDone: isEmptied },
  { args: "failover a --fenced", prepare: loseHost, isDone: isEmptied },
  { args: "heal --silent-for 0s", prepare: loseHost, isDone: isEmptied },
  {
    args: "snapshot restore one --key web-1 --allow-data-loss web-1",
    prepare: async ({ lab, vm }) => [await takeSnapshot(), lab.writeDisk(vm("web-1").rootDisk, "later")],
    isDone: ({ lab, vm }) => lab.readDisk(vm("web-1").rootDisk) === "",
  },
  { args: "snapshot delete one", prepare: takeSnapshot, isDone: ({ vm }) => !vm("web-1").snapshots?.length },
  { args: "disown web-1", isDone: ({ vm }) => vm("web-1").fleet === null },
  {
    args: "resolve web-1 --host c",
    prepare: ({ lab }) => lab.move("web-1", "c", { leaveCopy: true }),
    isDone: ({ lab }) => lab.truth().length === 6,
  },
];

describe.each(CASES)("$args", ({ args, prepare, isDone }) => {
  it.each([
    ["a yes", args, yes],
    ["--yes", `${args} --yes`, {}],
  ])("changes nothing until it has %s", async (_, agreed, person) => {
    const project = await setUpRunning({
      fleet,
      cluster: { fence },
      driver: { uniqueIds: !args.startsWith("resolve") },
    });
    await prepare?.(project);
    const before = project.lab.truth();
    expect(await drover(args)).toMatchObject({ code: 1, stderr: expect.stringContaining("Add --yes") });
    expect((await drover(args, { answer: () => "no\n" })).code).toBe(1);
    expect([project.lab.truth(), isDone(project)]).toEqual([before, false]);

    const { code, json, stderr } = await drover(`${agreed} --json`, person);
    expect([code, json().error], stderr).toEqual([0, undefined]);
    expect(isDone(project)).toBe(true);
  });
});

describe("what was confirmed", () => {
  const addVm = async () => {
    write("fleet.yaml", webFleet({ count: 9, vm: fleet.groups![0]!.vm }));
    await drover("apply --yes");
  };
  const crowd = ({ lab, namesOn }: Project, from: string) => namesOn(from).map((name) => lab.move(name, "b"));
  const arrive = ({ lab, namesOn }: Project) => lab.move(namesOn("b")[0]!, "a");

  it.each<[string, (project: Project) => unknown, ((project: Project) => unknown)?]>([
    ["destroy", addVm],
    [
      "snapshot delete one",
      () => drover("snapshot take one --key web-2"),
      () => drover("snapshot take one --key web-1"),
    ],
    ["restart", ({ lab }) => lab.setState("web-1", "running"), ({ lab }) => lab.setState("web-1", "stopped")],
    ["drain a", arrive],
    ["rebalance", (project) => crowd(project, "c"), (project) => crowd(project, "a")],
    ["maintain a --run-id one --run true", arrive],
    ["failover a", ({ lab }) => lab.setReachable("a", true), ({ lab }) => lab.setReachable("a", false)],
  ])("is all that %s does", async (args, meanwhile, prepare) => {
    const project = await setUpRunning({ fleet, cluster: { fence } });
    await prepare?.(project);
    let before;
    const answer = async () => {
      await meanwhile(project);
      before = project.lab.truth();
      return "yes\n";
    };
    const { code, stderr } = await drover(args, { answer });
    expect([code, project.lab.truth()], stderr).toEqual([1, before]);
  });

  it.each(["failover a", "heal --silent-for 0s"])("is checked before %s powers a host off", async (args) => {
    const project = await setUpRunning({ fleet, cluster: { fence } });
    const { lab } = project;
    lab.setReachable("a", false);
    const answer = async () => {
      lab.setReachable("a", true);
      await drover(`migrate ${project.namesOn("b")[0]} a --yes`);
      lab.setReachable("a", false);
      return "yes\n";
    };
    expect((await drover(`${args} --json`, { answer })).json().error.code).toBe("plan-changed");
    expect(lab.isPoweredOn("a")).toBe(true);
  });
});

describe("hosts", () => {
  it("only shows a dry run, and exits with 1 if the real one would be refused", async () => {
    const { lab, namesOn } = await setUpRunning();
    expect(await drover("drain a --dry-run")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("2 to migrate"),
    });
    lab.add({ name: "stranger", host: "a" });
    expect((await drover("drain a --dry-run")).code).toBe(1);
    expect((await drover("drain a --yes")).code).toBe(1);
    expect(namesOn("a")).toHaveLength(3);
    expect((await drover("drain a --yes --unmovable leave")).code).toBe(0);
    expect(namesOn("a")).toEqual(["stranger"]);
    expect((await drover("status")).stdout).toContain("a  cordoned");
    await drover("uncordon a");
    expect((await drover("status")).stdout).not.toContain("cordoned");
  });

  it("runs the command for each host, keeps its output off the JSON, and goes on after its failure", async () => {
    await setUpRunning();
    const run = 'echo "$DROVER_HOST" | tee -a worked; test "$DROVER_HOST" = a -o -e mended';
    const args = ["maintain", "a", "b", "--run-id", "one", "--yes", "--json", "--run", run, "--ready", "true"];
    const failed = await drover(args);
    expect([failed.code, failed.json().done]).toEqual([1, ["a"]]);
    expect(failed.stderr).toContain("The command of --run ended with 1.");
    write("mended", "");
    expect((await drover(args)).json()).toMatchObject({ done: ["b"], skipped: ["a"] });
    expect(read("worked")).toBe("a\nb\nb\n");
  });

  it("exits with 2 if the cluster could not lose its hosts", async () => {
    await setUpRunning({ fleet: webFleet({ vm: { storage: "shared", failover: true, memory: "16GiB" } }) });
    expect(await drover("resilience")).toMatchObject({ code: 0, stdout: expect.stringContaining("Resilience  safe") });
    const { code, json } = await drover("resilience --hosts 2 --json");
    expect([code, json().verdict]).toEqual([2, "unsafe"]);
  });
});

describe("looking", () => {
  it("shows health, and exits with 1 for a partial picture", async () => {
    const { lab } = await setUpRunning({ fleet: webFleet({ rollout: { health: { tcp: { port: 22 } } } }) });
    lab.setHealthy("web-2", false);
    const { code, stdout } = await drover("status");
    expect(code).toBe(0);
    expect(stdout).toMatch(/^web-1 +a +running +yes .*\nweb-2 +b +running +NO /m);
    expect((await drover("status --detailed-exitcode")).code).toBe(2);
    lab.setReachable("c", false);
    const partial = await drover("status --json");
    expect([partial.code, partial.json().vms[2].state]).toEqual([1, "unknown"]);
  });

  it("gives a program its words and input, and exits with its code", async () => {
    const exec = (_, { command, input }) => ({
      exitCode: Number(command.at(-1)),
      stdout: `${command} ${input}`,
      stderr: "oh",
    });
    await setUpRunning({ driver: { exec } });
    const ran = await drover("exec web-1 --stdin -- cat --json 7", { input: "text" });
    expect(ran).toMatchObject({ code: 7, stdout: "cat,--json,7 text", stderr: "oh" });
    expect((await drover("exec web-1 -- exit 256")).code).toBe(255);
  });

  it("lets no guest or note drive the terminal", async () => {
    const text = "\x1b[32mOK\x1b[0m\r\n\x1b]0;title\x07\u009b2J\u202e\x07";
    await setUpRunning({ driver: { bootLog: () => text, exec: () => ({ stdout: text }) } });
    await drover(["cordon", "a", "--note", text]);
    expect((await drover("log web-1")).stdout).toBe("OK\n\\u202e\\u0007\n");
    expect((await drover("log web-1 --json")).json().log).toBe(text);
    for (const args of ["log web-1 --json", "history", `log ${text}`, `x${text}`, `plan --${text}`]) {
      const { stdout, stderr } = await drover(args);
      expect(stdout + stderr, args).not.toMatch(/(?!\n)[\p{Cc}\u202e]/u);
    }
    expect((await drover("exec web-1 -- true", { columns: 80 })).stdout).toBe("OK\n\\u202e\\u0007");
  });

  it("lines up names in CJK, and cuts nothing in a narrow terminal", async () => {
    await setUpRunning({ fleet: vmFleet({ name: "数据库" }, { name: "mailer" }) });
    const table = (await drover("status")).stdout.split("\n\n")[1]!.split("\n");
    expect(
      table
        .slice(1, 3)
        .map((line) => line.replace(/ [abc] .*/, "|"))
        .sort(),
    ).toEqual(["mailer |", "数据库 |"]);
    const { stdout } = await drover("status", { columns: 30 });
    expect(stdout).toContain("192.0.2.101");
    expect(stdout).not.toContain("MEMORY");
  });

  it("lists snapshots and kept disks, and deletes a disk", async () => {
    const { lab } = await setUpRunning({
      fleet: vmFleet({ name: "db", disks: [{ name: "data", size: "1GiB", keep: true }] }),
    });
    await takeSnapshot();
    expect((await drover("snapshot list")).stdout).toMatch(/^db +one +\d{4}-/m);
    await drover("destroy --yes");
    expect((await drover("disks list")).stdout).toMatch(/^db +data +shop /m);
    expect((await drover("disks delete db data")).code).toBe(1);
    expect((await drover("disks delete db data", yes)).code).toBe(0);
    expect(lab.keptDisks()).toEqual([]);
  });
});
