import { messageOf } from "../../../src/base/errors.js";
import { linkSignals } from "../../../src/base/wait.js";
import type { Settings } from "./state.js";
import { Failure } from "./syntax.js";

export interface Task {
  upid: string;
  node: string;
  type: string;
  id: string;
  user: string;
  starttime: number;
  log: string[];
  warnings: number;
  /** Absent while it runs. */
  exitstatus?: string;
}

/** Ends a worker with no clean-up, as SIGKILL does. */
export class Killed extends Error {}

export interface Worker {
  task: Task;
  /** Lets time pass. Faults and kills strike here. */
  stage(name: string): Promise<void>;
}

const hex = (value: number): string => value.toString(16).toUpperCase().padStart(8, "0");

function describe(error: unknown): string {
  if (!(error instanceof Failure && error.errors)) return messageOf(error);
  return [error.status, error.message, ...Object.entries(error.errors).map((fault) => fault.join(": "))].join(" ");
}

export class Tasks {
  readonly all = new Map<string, Task>();
  /** Called at each stage of each task. It may wait, count a warning, or throw an error or `Killed`. */
  onStage: ((task: Task, stage: string) => void | Promise<void>) | undefined;
  private readonly running = new Set<Promise<void>>();
  private readonly life = linkSignals();

  constructor(
    private readonly settings: Settings,
    private readonly changed: () => void,
  ) {}

  sleep(ms: number): Promise<void> {
    return this.settings.clock.sleep(ms, this.life.signal);
  }

  /** Runs work that no task shows, such as the HA manager's. */
  background(work: () => Promise<void>): void {
    const done: Promise<void> = work()
      .catch((error) => {
        if (!this.life.signal.aborted) throw error;
      })
      .finally(() => this.running.delete(done));
    this.running.add(done);
  }

  fork(
    who: { node: string; user: string },
    type: string,
    id: string | number,
    work: (worker: Worker) => unknown,
  ): string {
    const { node, user } = who;
    const starttime = Math.floor(this.settings.clock.now() / 1000);
    const pid = 4096 + this.all.size;
    const upid = `UPID:${node}:${hex(pid)}:${hex(pid * 7)}:${hex(starttime)}:${type}:${id}:${user}:`;
    const task: Task = { upid, node, type, id: String(id), user, starttime, log: [], warnings: 0 };
    this.all.set(upid, task);
    const stage = async (name: string): Promise<void> => {
      this.changed();
      if (this.settings.taskMs > 0) await this.sleep(this.settings.taskMs);
      await this.onStage?.(task, name);
    };
    this.background(async () => {
      try {
        await stage("fork");
        await work({ task, stage });
        task.exitstatus = task.warnings ? `WARNINGS: ${task.warnings}` : "OK";
        task.log.push(`TASK ${task.exitstatus}`);
      } catch (error) {
        task.exitstatus = error instanceof Killed ? "unexpected status" : describe(error);
        task.log.push(`TASK ERROR: ${task.exitstatus}`);
      }
      this.changed();
    });
    return upid;
  }

  async idle(): Promise<void> {
    while (this.running.size > 0) await Promise.all(this.running);
  }

  stop(): void {
    this.life.abort();
  }
}
