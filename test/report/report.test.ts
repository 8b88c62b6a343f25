import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { formatCluster, reportProgress } from "drover";
import { afterEach, describe, expect, it, vi } from "vitest";
import { failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

afterEach(() => vi.unstubAllEnvs());

const rollout = { minAvailable: "50%" };

/** Keeps each state of the screen, obeying the only escapes that move anything. */
function terminal(columns: number) {
  vi.stubEnv("TERM", "xterm");
  const rows: string[] = [];
  const frames: string[][] = [];
  const write = (text: string) => {
    const [, up = "0", rest = ""] = /^(?:\[(\d+)F\[J)?(.*)$/s.exec(
      text.replaceAll("\x1b", "").replace(/\[\?7[lh]/g, ""),
    )!;
    rows.length -= Number(up);
    rows.push(...rest.split("\n").slice(0, -1));
    frames.push([...rows]);
  };
  return { stream: { isTTY: true, columns, write }, rows, frames };
}

describe("the reporter", () => {
  it.each([40, 120])("shows a live bar with the floor in %i columns, and leaves only the outcomes", async (columns) => {
    const { cluster } = setUp({ stopTime: "1s" });
    await cluster.apply(webFleet({ rollout }));
    const { stream, rows, frames } = terminal(columns);
    reportProgress(cluster, { stream, color: false });
    await cluster.apply(webFleet({ rollout, vm: { cpus: 2 } }));
    const bars = frames.flat().filter((row) => row.includes("░"));
    expect(bars).toContainEqual(expect.stringMatching(/^web ░+ 0\/6 {2}3 up, floor 3/));
    expect(Math.max(...bars.map(({ length }) => length))).toBeLessThan(columns);
    expect(rows).toEqual(Array(6).fill(expect.stringMatching(/^done {5}update web-\d on [abc]$/)));
  });

  it("shows a migration as a bar", async () => {
    const { cluster } = setUp({ migrationTime: "5s" });
    await cluster.apply(vmFleet({ name: "db" }));
    const { stream, frames } = terminal(80);
    reportProgress(cluster, { stream, color: false });
    await cluster.apply(vmFleet({ name: "db", placement: { host: "c" } }));
    expect(frames.flat()).toContainEqual(expect.stringMatching(/^db ░+ migration 0%$/));
  });

  it("prints plain lines off a terminal, until it is stopped", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(webFleet({ count: 2, rollout }));
    let text = "";
    const stop = reportProgress(cluster, { stream: { write: (chunk) => (text += chunk) } });
    lab.intercept((call, next) =>
      call.op === "converge" && call.vm === "web-2" ? Promise.reject(new Error("\x1b[2J")) : next(),
    );
    await failure(cluster.apply(webFleet({ count: 2, rollout, vm: { cpus: 2 } })));
    stop();
    await cluster.destroy("shop");
    expect(text).toMatch(
      /^started {2}update web-1 on a\n.*web: 1 of 2 done, 2 available, floor 1\n.*failed {3}update web-2 on b: /s,
    );
    expect(text).not.toContain("\x1b");
    expect(text).not.toContain("delete");
  });
});

describe("the picture", () => {
  async function picture(width: number) {
    const { cluster, lab } = setUp();
    await cluster.apply(webFleet({ vm: { cpus: 4, memory: "16GiB" } }));
    lab.add({ name: "stranger", host: "a" });
    lab.setState("web-2", "stopped");
    lab.setReachable("c", false);
    return formatCluster(await cluster.hosts(), await cluster.vms(), { width, color: false });
  }

  it("shows each host's load and VMs", async () => {
    expect(await picture(80)).toMatchInlineSnapshot(`
      "a
        cpu ███████████░░░░░░░░░ 9/16     mem ██████████░░░░░░░░░░ 33/64GiB
        web-1  web-4  + 1 other guest
      b
        cpu ██████████░░░░░░░░░░ 8/16     mem ██████████░░░░░░░░░░ 32/64GiB
        web-2 (stopped)  web-5
      c  unreachable
        it is cut off
        web-3 (unknown)  web-6 (unknown)"
    `);
  });

  it("fits a narrow terminal", async () => {
    expect(Math.max(...(await picture(30)).split("\n").map(({ length }) => length))).toBeLessThanOrEqual(30);
  });
});

it("the demo does the whole job and exits by itself", async () => {
  const { stdout } = await promisify(execFile)(process.execPath, ["--import", "tsx", "examples/demo.ts"]);
  expect(stdout).toMatch(/6 to create.*No changes\..*at least 3 of 6 stay available.*moment: 3 of 6.*VMs left: 0/s);
});
