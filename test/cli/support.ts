import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { PassThrough, Writable } from "node:stream";
import { memoryStore } from "drover";
import { type MemoryDriverOptions, memoryDriver } from "drover/testing";
import { onTestFinished } from "vitest";
import { stringify } from "yaml";
import { run } from "../../src/cli/run.js";
import { pools, webFleet } from "../support/cluster.js";

/** An empty folder that is the working directory until the test ends. */
export function workIn() {
  const [before, folder] = [process.cwd(), realpathSync(mkdtempSync(join(tmpdir(), "drover-cli-")))];
  process.chdir(folder);
  onTestFinished(() => {
    process.chdir(before);
    rmSync(folder, { recursive: true });
  });
  return folder;
}

export function write(file: string, content: string | Buffer | object) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, typeof content === "string" || Buffer.isBuffer(content) ? content : stringify(content));
}

export const read = (file: string) => readFileSync(file, "utf8");

interface Person {
  /** Called at each question, on a terminal. */
  answer?: () => string | Promise<string>;
  columns?: number;
  input?: string;
  signal?: AbortSignal;
}

/** Runs the command in this process. Text is split at spaces. */
export async function drover(args: string | string[], { answer, columns, input, signal }: Person = {}) {
  const isTTY = answer !== undefined || columns !== undefined;
  const stdin = Object.assign(new PassThrough(), { isTTY });
  const printed = { stdout: "", stderr: "" };
  const output = (name: keyof typeof printed) => {
    const write = (chunk: Buffer, _: unknown, done: () => void) => {
      printed[name] += chunk;
      if (chunk.includes("Type yes")) void Promise.resolve(answer?.()).then((it) => stdin.end(it));
      done();
    };
    return Object.assign(new Writable({ write }), { isTTY, columns });
  };
  if (input !== undefined) stdin.end(input);
  const streams = { stdin, stdout: output("stdout"), stderr: output("stderr") };
  const words = typeof args === "string" ? args.split(" ").filter(Boolean) : args;
  const code = await run(words, { ...streams, signal: signal ?? new AbortController().signal });
  return { code, ...printed, json: () => JSON.parse(printed.stdout) };
}

export const yes = { answer: () => "yes\n" };

const MODULE = `export default () => globalThis.lab;
export const store = () => globalThis.store;
export const fence = () => (host) => globalThis.lab.fence(host);`;

/** A configuration for three hosts in memory, with a fleet of six. Its modules hand over the test's own driver. */
export function setUp({ fleet = webFleet(), driver = {} as Partial<MemoryDriverOptions>, cluster = {} } = {}) {
  const folder = workIn();
  const lab = memoryDriver({ hosts: ["a", "b", "c"].map((name) => ({ name, cpus: 16, memory: "64GiB" })), ...driver });
  Object.assign(globalThis, { lab, store: memoryStore() });
  write("lab.mjs", MODULE);
  const store = { module: "./lab.mjs", export: "store" };
  const config = { cluster: { drivers: [{ module: "./lab.mjs" }], store, pools, ...cluster }, fleets: ["fleet.yaml"] };
  write("drover.yaml", config);
  write("fleet.yaml", fleet);
  const vm = (name: string) => lab.truth().find((it) => it.name === name)!;
  const namesOn = (host: string) => lab.truth().flatMap((it) => (it.host === host ? it.name : []));
  return { folder, lab, config, vm, namesOn };
}

/** As `setUp`, with the fleet applied. */
export async function setUpRunning(options?: Parameters<typeof setUp>[0]) {
  const project = setUp(options);
  const { code, stderr } = await drover("apply --yes");
  if (code !== 0) throw new Error(stderr);
  return project;
}
