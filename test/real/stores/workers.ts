import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { bundle } from "../../support/bundle.js";
import type { Job } from "./worker.js";

const WORKER = await bundle(new URL("worker.ts", import.meta.url));

export interface Worker {
  child: ChildProcess;
  /** What it has printed since it was ready. */
  lines: [string, string][];
  /** Resolves once it has printed so many lines, and rejects if it ends first. */
  printed(count: number): Promise<void>;
  /** Resolves when it exits by itself or by SIGKILL, and rejects if it fails. */
  ended: Promise<void>;
  proceed(): void;
}

async function startWorker(job: Job): Promise<Worker> {
  const child = spawn(process.execPath, [WORKER, JSON.stringify(job)]);
  onTestFinished(() => void child.kill("SIGKILL"));
  let errors = "";
  child.stderr.on("data", (chunk) => {
    errors += chunk;
  });
  const ended = once(child, "close").then(([code, signal]) => {
    if (code !== 0 && signal !== "SIGKILL") throw new Error(`A worker failed:\n${errors}`);
  });
  const lines: Worker["lines"] = [];
  const output = createInterface(child.stdout).on("line", (line) => lines.push(JSON.parse(line)));
  const printed = (count: number): Promise<void> =>
    new Promise((resolve, reject) => {
      const look = (): unknown => lines.length >= count && resolve();
      output.on("line", look);
      look();
      ended.then(() => reject(new Error("A worker ended early.")), reject);
    });
  await printed(1);
  lines.length = 0;
  return { child, lines, printed, ended, proceed: () => void child.stdin.write("\n") };
}

/** Starts a process for each job, and lets them all go at once. */
export async function startWorkers(jobs: Job[]): Promise<Worker[]> {
  const workers = await Promise.all(jobs.map(startWorker));
  for (const worker of workers) worker.proceed();
  return workers;
}

export async function linesOf(workers: Worker[]): Promise<Worker["lines"]> {
  await Promise.all(workers.map(({ ended }) => ended));
  return workers.flatMap(({ lines }) => lines);
}
