import type { PowerTask } from "../../plan/work.js";
import type { ChangeContext } from "../../rollout/job.js";
import { fresh } from "../observe/members.js";
import {
  atRest,
  type Executing,
  type Handler,
  markPending,
  persist,
  recordSettled,
  remark,
  writeVm,
} from "./writes.js";

/** Restarts, stops or starts one VM as it is. */
export function powerHandler(executing: Executing, { member, change }: PowerTask): Handler {
  const { session } = executing;
  const power = (state: "running" | "stopped", room?: ChangeContext): Promise<void> =>
    persist(session, async () => {
      const have = await fresh(session, member);
      if (have.state === state) return;
      await room?.assertRoom();
      await writeVm(session, member, state === "running" ? "the start" : "the shutdown", (driver, context) =>
        driver.power(have, state, context),
      );
    });

  return {
    async prepare() {
      await markPending(executing, member, "restart");
    },
    async change(room) {
      if (change !== "start") await power("stopped", room);
      if (change !== "stop") await power("running");
    },
    async commit() {
      const guest = await remark(executing, member, (have) =>
        have.mark.pending?.action === "restart" ? atRest(have.mark, have) : undefined,
      );
      await recordSettled(session, member, guest);
    },
  };
}
