import { EventEmitter } from "eventemitter3";
import type { Plan, Step } from "../plan/plan.js";
import type { RolloutProgress } from "../rollout/policy.js";
import type { Result, StepResult } from "./result.js";

/** What `cluster.on` reports, by event name. Every payload is plain JSON, without secrets. */
export interface ClusterEvents {
  /** An operation is about to carry out this plan. */
  plan: Plan;
  "step:start": Step;
  /** Once for each step that started. */
  "step:end": StepResult;
  /** A rollout's counts have changed. `waiting` means that the floor holds `key` back. */
  rollout: RolloutProgress & {
    type: "waiting" | "started" | "healthy" | "done" | "failed" | "reverted";
    fleet: string;
    group: string | null;
    key: string;
  };
  /** A long transfer has advanced. */
  progress: { activity: "upload" | "migration"; fleet: string; key: string; done: number; total: number };
  /** More of an image has arrived, in bytes. `total` is 0 where the server does not say. */
  download: { image: string; done: number; total: number };
  /** `maintain` has come to a new phase with a host. `working` is your own function. */
  maintenance: { runId: string; host: string; phase: "draining" | "working" | "waiting" | "starting" | "done" };
  /** `failover` or `heal` has called `fence`, or that has resolved. */
  fence: { host: string; phase: "fencing" | "fenced" };
  /** An operation that carried out a plan is over, whether or not it reached its goal. */
  result: Result;
}

export const EVENT_NAMES: readonly (keyof ClusterEvents)[] = [
  "plan",
  "step:start",
  "step:end",
  "rollout",
  "progress",
  "download",
  "maintenance",
  "fence",
  "result",
];

export class Events {
  private readonly emitter = new EventEmitter();

  on<Name extends keyof ClusterEvents>(name: Name, listener: (event: ClusterEvents[Name]) => unknown): () => void {
    // A listener only watches: its fault must not stop a rollout halfway, and it gets a copy to do with as it likes.
    const guarded = (event: ClusterEvents[Name]): void => {
      (async () => listener(structuredClone(event)))().catch(() => {});
    };
    this.emitter.on(name, guarded);
    return () => this.emitter.off(name, guarded);
  }

  emit<Name extends keyof ClusterEvents>(name: Name, event: ClusterEvents[Name]): void {
    this.emitter.emit(name, event);
  }
}
