import { DroverError, isDroverError } from "../../../base/errors.js";
import { says } from "../api/errors.js";
import type { Source } from "../decide/source.js";
import { despiteContention, follow, inQueue, type Operation, poll } from "../operation.js";
import type { FoundGuest, Guest } from "../read/guest.js";
import { locate } from "../read/view.js";

export interface Claim {
  source: Source;
  vmid: number;
  node: string;
  name: string;
  description: string;
  pool: string | undefined;
  /** Tells an earlier attempt of ours from a stranger. */
  isOurs(guest: Guest): boolean;
}

async function isCloning({ api }: Operation, node: string): Promise<boolean> {
  return (await api.activeTasks(node, { typefilter: "qmclone" })).length > 0;
}

/**
 * Our VM if it has the VMID, or `undefined` if the VMID is free. A clone shows no mark at first, and none to a
 * pool's token until its very end, so the verdict waits for as long as a clone is running.
 */
async function holderOf(operation: Operation, claim: Claim, mayBeStarting = false): Promise<FoundGuest | undefined> {
  const { vmid, source } = claim;
  let isQuiet = false;
  const { found } = await poll(operation, async () => {
    const seen = await locate(operation, vmid, source.direct ? claim.node : source.template.node);
    const isOurs = seen?.detail !== undefined && claim.isOurs(seen.detail);
    const isUndecided = seen ? seen.opaque || (isOurs && seen.detail?.config.lock === "clone") : mayBeStarting;
    if (seen?.opaque && seen.phase !== "busy" && seen.host !== null) {
      throw new DroverError("unreachable", `VMID ${vmid} cannot be read: ${seen.reason}.`, { retryable: true });
    }
    if (!isUndecided || isQuiet) return { found: seen };
    isQuiet = !(await isCloning(operation, seen?.host ?? source.template.node));
    return undefined;
  });
  if (found?.detail?.config.lock === "clone" && (found.opaque || claim.isOurs(found.detail))) {
    const remedy = `On ${found.host}, run "qm unlock ${vmid}" and "qm destroy ${vmid}".`;
    throw new DroverError("blocked", `VMID ${vmid} is held by a clone whose task has died. ${remedy}`);
  }
  if (!found || (found.detail && claim.isOurs(found.detail))) return found;
  throw new DroverError("id-taken", `VMID ${vmid} was taken by another guest, which was left alone.`);
}

async function sendClone(operation: Operation, { source, vmid, node, name, description, pool }: Claim): Promise<void> {
  const { template, full, storage, direct } = source;
  const current = (await locate(operation, template.vmid, template.node))?.detail;
  if (
    current?.config.template !== "1" ||
    current.config.smbios1 !== template.config.smbios1 ||
    current.node !== template.node
  ) {
    throw new DroverError(
      "plan-changed",
      `The template ${template.vmid} has moved, changed or gone since the plan. Plan again.`,
    );
  }
  const target = direct && node !== template.node ? node : undefined;
  await follow(
    operation,
    await operation.api.clone(template, { newid: vmid, name, description, pool, full, storage, target }),
  );
}

/**
 * Clones a template to a VMID. The clone is the only atomic claim that Proxmox has, and it is made inside the task,
 * so the VM's description, never the answer, says who won. Throws `id-taken` if a stranger did.
 */
export function cloneTo(operation: Operation, claim: Claim): Promise<FoundGuest> {
  return inQueue(operation, `clone/${claim.source.queue}`, operation.settings.clonesPerStorage, () =>
    despiteContention(operation, async () => {
      const earlier = (await operation.api.isFree(claim.vmid)) ? undefined : await holderOf(operation, claim);
      if (earlier) return earlier;
      let failure: DroverError | undefined;
      try {
        await sendClone(operation, claim);
      } catch (error) {
        if (!isDroverError(error) || operation.context.signal.aborted) throw error;
        if (!error.outcomeUnknown && !says(error, "idConflict") && !says(error, "workerDied")) throw error;
        failure = error;
      }
      const ours = await holderOf(operation, claim, failure?.outcomeUnknown).catch((error: unknown) => {
        if (isDroverError(error, "id-taken") && !failure) throw cannotSee(claim.vmid);
        throw failure?.outcomeUnknown && isDroverError(error, "unreachable") ? failure : error;
      });
      if (ours) return ours;
      if (failure && !says(failure, "idConflict")) throw failure;
      throw new DroverError("busy", `VMID ${claim.vmid} was taken and freed again.`, {
        cause: failure,
        retryable: true,
      });
    }),
  );
}

// Taking another VMID here would make one clone after another.
const cannotSee = (vmid: number): DroverError =>
  new DroverError(
    "permission-denied",
    `The clone to VMID ${vmid} succeeded, but these credentials cannot find it. Grant VM.Audit on it, or on its pool.`,
  );
