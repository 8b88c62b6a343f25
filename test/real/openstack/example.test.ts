import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { countRunningDuring, eventually } from "../../lab/openstack/client.js";
import { cloud, lab } from "./harness.js";

function runExample(...args: string[]) {
  const env = {
    ...{ PATH: process.env.PATH, HOME: lab.folder, DROVER_STORE: join(lab.folder, "tmp/example-store") },
    ...{ OS_AUTH_URL: lab.facts.endpoints.identity, OS_USERNAME: "member", OS_PASSWORD: lab.facts.password },
    OS_PROJECT_NAME: "lab",
  };
  const child = spawn(process.execPath, ["--import", "tsx", "examples/openstack-resize.ts", ...args], { env });
  onTestFinished(() => void child.kill());
  const run = {
    output: "",
    exit: once(child, "close").then(([code]) => code),
    hasEnded: () => child.exitCode !== null,
  };
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (chunk) => (run.output += chunk));
  return run;
}

it("resizes six servers with three always running, reverts a failed member, and finishes on a rerun", async () => {
  const run = runExample("lab-image", "lab-net", "lab.small", "lab.large");
  await eventually("the creation", async () => run.output.includes("Created:") || run.hasEnded());
  await lab.setBootSeconds(1);
  const identities = async () => (await cloud.servers()).map(({ name, id, addresses }) => ({ name, id, addresses }));
  const before = await identities();
  const { result: exitCode, counts } = await countRunningDuring(cloud, () => run.exit, 1000);

  expect(exitCode, run.output).toBe(0);
  expect(Math.min(...counts)).toBeGreaterThanOrEqual(3);
  expect(Math.min(...counts)).toBeLessThan(6);
  expect(before.map(({ name }) => name)).toEqual([1, 2, 3, 4, 5, 6].map((n) => `web-${n}`));
  expect(await identities()).toEqual(before);
  expect(run.output).toMatch(/Failed: web-1 reverted.*\n {2}web-1 {2}lab\.large/);
  const states = (await cloud.servers()).map(({ status, flavor }) => `${status} ${flavor.original_name}`);
  expect(states).toEqual(Array(6).fill("ACTIVE lab.small"));
  const history = ["create", "resize", "confirmResize", "resize", "revertResize", "resize", "confirmResize"];
  expect(await cloud.actions(before[0]!.id)).toEqual(history);

  expect(await runExample("--destroy").exit).toBe(0);
  expect(await cloud.everything()).toEqual([]);
}, 900_000);
