import { DroverError, isDroverError } from "../../../base/errors.js";
import { sameJson } from "../../../base/json.js";
import { pollUntil } from "../../../base/wait.js";
import { isDearer } from "../../../drivers/cost.js";
import type { Wanted } from "../../../drivers/driver.js";
import { isDisruptive } from "../../../model/change.js";
import { firstMark, isPending, pendingMove, restingOn, stillPending } from "../../../model/pending.js";
import type { Allocated } from "../../../plan/fleet/nics.js";
import { isAdoption, wantVm } from "../../../plan/fleet/want.js";
import { outgrows } from "../../../plan/state/holdings.js";
import { goneHostOf, type MarkedGuest } from "../../../plan/state/presence.js";
import { claimsOf, recordOf, uniqueClaims } from "../../../plan/state/world.js";
import type { ConvergeTask, Member } from "../../../plan/task.js";
import type { ChangeContext } from "../../../rollout/job.js";
import { decide, fresh } from "../../observe/members.js";
import { toVm } from "../../observe/views.js";
import type { Session } from "../../session.js";
import { proposeIds } from "../reserve.js";
import {
  type Executing,
  type Handler,
  markPending,
  persist,
  recordSettled,
  saveRecord,
  updateMark,
  writeVm,
} from "../writes.js";
import { adopt } from "./adopt.js";
import { claimAddresses } from "./claims.js";
import { ensureImage } from "./image.js";
import { confirmChange, revertChange } from "./settle.js";
import { thaw } from "./snapshot.js";

const MOST_LOST_RACES = 50;
const ADDRESS_INTERVAL_MS = 1000;

/** Creates, adopts or changes one VM. The record is written before the VM, and the mark says "pending" until the end. */
export class Converge implements Handler {
  private readonly session: Session;
  private readonly member: Member;
  private allocated: Allocated | undefined;
  /** Dropped whenever a value that it rests on changes. */
  private wanted: Wanted | undefined;
  /** The host for which the image has been made ready. */
  private imageHost: string | null | undefined;

  constructor(
    private readonly executing: Executing,
    private readonly task: ConvergeTask,
  ) {
    this.session = executing.session;
    this.member = task.member;
  }

  private want(): Wanted {
    this.task.recipe.storeId = this.executing.storeId;
    this.wanted ??= wantVm(this.task.recipe, this.allocated);
    return this.wanted;
  }

  private get buildsRootDisk(): boolean {
    const { recipe, step } = this.task;
    return (
      recipe.vm.imageSource !== undefined &&
      (!recipe.have || step.action === "replace" || recipe.have.phase === "partial")
    );
  }

  /** Whether it had to look to the image. The VM may have moved since it was planned, by this apply or by hand. */
  private async readyImage(): Promise<boolean> {
    if (!this.buildsRootDisk) return false;
    const want = this.want();
    const host = (this.task.recipe.have && this.member.guest?.host) ?? want.host;
    if (host === this.imageHost) return false;
    await ensureImage(this.session, this.member, { ...want, host });
    this.imageHost = host;
    return true;
  }

  private async lookForChange(): Promise<MarkedGuest> {
    const have = await fresh(this.session, this.member);
    return (await this.readyImage()) ? fresh(this.session, this.member) : have;
  }

  async prepare(): Promise<void> {
    const { recipe, quiet } = this.task;
    if (recipe.have) await thaw(this.session, this.member);
    // First, so that a failed download leaves no record, takes no address and stops no VM.
    await this.readyImage();
    await this.recordIntent();
    this.allocated = await claimAddresses(this.executing, this.task);
    this.wanted = undefined;
    const { have } = recipe;
    if (have && isAdoption(recipe)) {
      const { mark } = this.want();
      await adopt(this.session, this.member, have, quiet ? mark : firstMark(mark, "update", have.host));
    } else if (have && !quiet) await markPending(this.executing, this.member, "update", recipe.resolution);
  }

  private async recordIntent(): Promise<void> {
    const { vm, have, id, host } = this.task.recipe;
    const { record, guest, driver } = this.member;
    const { mark, cpus, memoryMiB } = this.want();
    const claims = uniqueClaims([...(record?.claims ?? []), ...claimsOf(mark)]);
    const keys = [...new Set([vm.key, ...(have?.mark ? [have.mark.key] : [])])];
    const abandons = goneHostOf(record, new Set(this.session.runtime.settings.goneHosts));
    const isRemade = (!have && (record?.created || record?.isRemade)) || undefined;
    const known =
      guest?.mark && have
        ? recordOf(guest, guest.mark)
        : { name: vm.name, driver, id, host, created: false, cpus, memoryMiB, mark, abandons, isRemade };
    await saveRecord(this.session, this.member, { ...known, keys, claims });
  }

  async change(room: ChangeContext): Promise<void> {
    const { session, member, task } = this;
    const { have, vm } = task.recipe;
    if (have) await persist(session, member, async () => this.update(await this.lookForChange(), room));
    else await this.create();
    if (vm.waitForAddressMs !== undefined && vm.state === "running" && !task.quiet)
      await this.awaitAddress(vm.waitForAddressMs);
  }

  private async create(): Promise<void> {
    const { session, member, task } = this;
    let isFirst = task.recipe.previous === undefined;
    for (let lost = 0; ; lost++) {
      try {
        return await persist(session, member, async () => {
          const presence = isFirst ? undefined : await decide(session, member);
          isFirst = false;
          const have = presence && "guest" in presence ? presence.guest : undefined;
          if (presence?.status === "present" && !isPending(presence.guest.mark)) throw appeared(member);
          const want = this.want();
          const mark = firstMark(want.mark, "create", want.host);
          await writeVm(session, member, "the creation", (driver, context) =>
            driver.converge(have, { ...want, mark }, context),
          );
        });
      } catch (error) {
        if (!isDroverError(error, "id-taken") || task.recipe.vm.id !== undefined || lost >= MOST_LOST_RACES)
          throw error;
        [task.recipe.id] = await proposeIds(this.executing, member.driver, [member.uid]);
        this.wanted = undefined;
        await this.recordIntent();
      }
    }
  }

  private async update(have: MarkedGuest, room: ChangeContext): Promise<void> {
    const { session, member, task } = this;
    const planned = this.want();
    const { generation, notes } = have.mark;
    const mark = task.quiet ? { ...planned.mark, generation: generation + 1 } : stillPending(planned.mark, have.mark);
    const want = { ...planned, host: have.host, mark: { ...mark, notes } };
    const diff = session.runtime.driver(member.driver).diff(have, want);
    // A spare holds nothing worth keeping, and a task that has waited for the budget may restart its VM.
    const { loses } = want.vm.spare && "loses" in diff ? diff : task.step;
    if ("refused" in diff || isDearer(diff, { downtime: task.disruptive ? "restart" : "live", loses }))
      throw new DroverError(
        "plan-changed",
        `${member.key} has changed since it was planned, and now needs more. Plan again.`,
      );
    if (diff.changes.length === 0) return;
    this.assertRoomWasJudged(have);
    if (isDisruptive(diff.downtime)) await room.assertRoom();
    await writeVm(session, member, "the change", (driver, context) => driver.converge(have, want, context));
  }

  /** A migration that was still under way during the plan may have ended on a host where the growth does not fit. */
  private assertRoomWasJudged(have: MarkedGuest): void {
    const { recipe, step } = this.task;
    const isPlaced = this.session.runtime.driver(have.driver).traits.placement === "drover";
    if (!isPlaced || have.host === step.host || !pendingMove(recipe.have?.mark) || !outgrows(recipe.resolution, have))
      return;
    throw new DroverError(
      "plan-changed",
      `${step.key} has reached ${have.host} since it was planned, and is to grow. Run it again.`,
    );
  }

  private async awaitAddress(timeoutMs: number): Promise<void> {
    const { session, member } = this;
    const what = (): string => `an address of ${member.key} (${member.guest?.addressHint ?? "none was reported"})`;
    const deadline = {
      clock: session.runtime.clock,
      signal: session.signal,
      timeoutMs,
      intervalMs: ADDRESS_INTERVAL_MS,
      what,
    };
    await pollUntil(deadline, async () => {
      if (toVm(member).address === null) await fresh(session, member);
      return toVm(member).address ?? undefined;
    });
  }

  async confirm(): Promise<void> {
    await confirmChange(this.session, this.member);
  }

  async commit(): Promise<void> {
    const guest = await updateMark(this.executing, this.member, (have) => {
      const wanted = this.want().mark;
      // The platform may have assigned other MACs than those suggested.
      const nics = wanted.nics.map((nic, index) => ({ ...nic, mac: have.nics[index]?.mac ?? nic.mac }));
      const mark = restingOn({ ...wanted, nics }, have.host);
      const { generation, notes, id } = have.mark;
      return sameJson({ ...mark, generation, notes, id }, have.mark) && id === have.id ? undefined : mark;
    });
    this.wanted = undefined;
    await recordSettled(this.session, this.member, guest);
  }

  revert(): Promise<void> {
    return revertChange(this.session, this.task);
  }
}

const appeared = ({ key }: Member): DroverError =>
  new DroverError("plan-changed", `${key} was missing when it was planned, and is back. Plan again.`);
