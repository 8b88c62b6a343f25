import { DroverError } from "../../../base/errors.js";
import { newVersion } from "../document.js";
import type { Fetched } from "../remote.js";
import { ignoresConditions } from "./errors.js";

/** The one object on which conditions are tried. */
export interface Probe {
  read(): Promise<Fetched | undefined>;
  /** `false` if the condition did not hold. */
  put(over: string | undefined, content: Fetched["content"]): Promise<boolean>;
}

/** Writes an ETag in the way in which a server wants it in `If-Match`. */
export type TagForm = (tag: string) => string;

// Ceph's gateway and DigitalOcean Spaces give an ETag in quotes, and match it only without them.
const FORMS: TagForm[] = [(tag) => tag, (tag) => tag.replaceAll('"', "")];
const WRONG_TAG = `"${"0".repeat(32)}"`;
/** Another runner's proof can make a sound server refuse ours, so one refusal is not believed. */
const MOST_REFUSALS = 3;

/**
 * Proves that a server refuses the writes that it must and takes those that it must. This also finds an SDK so old
 * that it drops the conditions. Progress is kept, so that a server that resets connections does not undo it.
 */
export class Conditions {
  /** Set once all is proved. */
  form: TagForm | undefined;
  private refusesSecondCreate = false;
  private matching: TagForm | undefined;

  constructor(private readonly bucket: string) {}

  async prove(probe: Probe): Promise<TagForm> {
    if (this.form) return this.form;
    const isRefused = async (over?: string): Promise<boolean> => !(await probe.put(over, `"${newVersion()}"\n`));
    // The very first write may rightly succeed, as it creates the object.
    this.refusesSecondCreate ||= (await isRefused()) || (await isRefused());
    if (!this.refusesSecondCreate) throw ignoresConditions(this.bucket);
    this.matching ??= await this.findMatchingForm(probe);
    if (!(await isRefused(this.matching(WRONG_TAG)))) throw ignoresConditions(this.bucket);
    this.form = this.matching;
    return this.form;
  }

  private async findMatchingForm(probe: Probe): Promise<TagForm> {
    const tags = new Set<string | undefined>();
    for (let refusals = 0; refusals < MOST_REFUSALS; refusals++) {
      const seen = await probe.read();
      tags.add(seen?.tag);
      // The same content mostly keeps the same ETag, so runners that start together do not disturb each other.
      for (const form of FORMS) if (seen && (await probe.put(form(seen.tag), seen.content))) return form;
    }
    const server = `The server of the bucket ${this.bucket}`;
    if (tags.size > 1) {
      throw new DroverError("store-failed", `${server} is busy with other runners. Try again.`, { retryable: true });
    }
    const fault = `${server} refuses a write whose If-Match holds, so no record could ever be updated.`;
    throw new DroverError("unsupported", `${fault} Upgrade it, or use postgresStore.`);
  }
}
