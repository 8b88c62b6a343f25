import { DroverError, type ErrorCode } from "../../../base/errors.js";
import { sameJson } from "../../../base/json.js";
import type { Mark } from "../../../model/mark.js";
import { assertOwned } from "../../ownership.js";
import { getServer } from "../api/collections.js";
import type { Server } from "../api/wire.js";
import type { Call } from "../connection.js";
import { markIn, markToMetadata } from "../labels.js";
import { awaitFailedStep, awaitFault } from "../read/failure.js";
import { describeServer, type Guest } from "../read/found.js";
import { inspect } from "../read/inspect.js";
import { isLasting, outlast } from "../read/outlast.js";
import { isGone, isIdle, isStub } from "../read/server-state.js";

/** One server in the course of a write, as it was last seen. */
export class ServerHandle {
  private requestId: string | undefined;
  /** The call's count of requests when the server was last known. */
  private knownAt: number | undefined;

  constructor(
    readonly call: Call,
    public found: Guest,
  ) {}

  get server(): Server {
    return this.found.detail.server;
  }

  get path(): string {
    return `/servers/${this.found.id}`;
  }

  error(code: ErrorCode, message: string, retryable = false): DroverError {
    return new DroverError(code, message, { vm: this.found.mark?.key, host: this.found.host ?? undefined, retryable });
  }

  /** Reads the server afresh, and throws unless it still carries our mark. */
  async reread(): Promise<void> {
    this.take(await getServer(this.call.api, this.found.id));
  }

  /** Like `reread`, unless the call's last request has just shown the server. */
  async refresh(): Promise<void> {
    if (this.knownAt !== this.call.api.requests) await this.reread();
  }

  /** Like `ready` and then `reinspect`, and in one round if the server is as it was. */
  async survey(): Promise<Guest> {
    const before = this.server;
    const [now, { detail }] = await Promise.all([getServer(this.call.api, before.id), inspect(this.call, before)]);
    this.found = { ...this.found, detail };
    this.take(now);
    if (!isIdle(this.server)) await this.settle();
    return sameJson(before, this.server) ? this.found : this.reinspect();
  }

  /** Reads its ports and volumes afresh. */
  async reinspect(): Promise<Guest> {
    this.found = await inspect(this.call, this.server);
    return this.found;
  }

  /** Waits until Nova has no task for the server and it `isDone`, or has failed. */
  async settle(isDone: (server: Server) => boolean = () => true): Promise<void> {
    const { id, mark } = this.found;
    const { servers, context } = this.call;
    for (;;) {
      const isOver = await servers.until([{ id, uid: mark?.uid }], context, (listed) => {
        this.take(listed.find((server) => server.id === id));
        if (isIdle(this.server) && (this.server.status === "ERROR" || isDone(this.server))) return true;
        return isLasting(this.server.status) ? false : undefined;
      });
      if (isOver) return;
      await outlast(this.call, id, this.server.status);
    }
  }

  /** Reads the server afresh, and waits out any task that is under way. */
  async ready(): Promise<void> {
    await this.reread();
    if (!isIdle(this.server)) await this.settle();
  }

  /** Sends an action, once the mark has been checked. Nova answers before the work is done. */
  async act(action: string, body: (server: Server) => unknown = () => null, secret?: string): Promise<void> {
    await this.refresh();
    const path = `${this.path}/action`;
    const { headers } = await this.call.api.send("compute", "POST", path, { [action]: body(this.server) }, { secret });
    this.requestId = [headers["x-openstack-request-id"]].flat()[0];
  }

  /** The error for an action that was accepted and did not work. Often its only trace is the action's record. */
  async failure(what: string, guess = "Nova gave no reason."): Promise<DroverError> {
    const step = await awaitFailedStep(this.call, { id: this.found.id, requestId: this.requestId }, guess);
    const reason = this.server.status === "ERROR" ? await awaitFault(this.call, this.server) : step.reason;
    const code = step.foundNoHost ? "no-capacity" : "platform";
    const trace = this.requestId ? ` The cloud's logs have it as ${this.requestId}.` : "";
    return this.error(code, `${what}: ${reason.replace(/\.?$/, ".")}${trace}`);
  }

  /** Replaces the mark, together with other metadata, on the server as it was just read. */
  async putMark(mark: Mark | undefined, beside: Record<string, string> = {}): Promise<void> {
    const metadata = { ...beside, ...markToMetadata(mark, this.server.metadata) };
    if (Object.entries(metadata).every(([key, value]) => this.server.metadata[key] === value)) return;
    await this.call.api.send("compute", "POST", `${this.path}/metadata`, { metadata });
    this.assume({ metadata: { ...this.server.metadata, ...metadata } });
    if (this.knownAt === this.call.api.requests - 1) this.knownAt++;
  }

  /** Takes note of what a write has just changed. */
  assume(changed: Partial<Server>): void {
    this.found = describeServer({ ...this.server, ...changed }, this.found.detail);
  }

  private take(server: Server | undefined): void {
    const { name, id } = this.found;
    if (!server || isGone(server))
      throw this.error("not-found", `Server ${name} (${id}) has been deleted. Plan again.`);
    if (isStub(server)) throw this.error("unreachable", `The cell that holds ${name} does not answer.`, true);
    assertOwned(this.found, markIn(server.metadata));
    this.found = describeServer(server, this.found.detail);
    this.knownAt = this.call.api.requests;
  }
}
