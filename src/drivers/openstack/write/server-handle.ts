import { DroverError, type ErrorCode } from "../../../base/errors.js";
import type { Mark } from "../../../model/mark.js";
import { assertOwned } from "../../ownership.js";
import { getServer } from "../api/collections.js";
import type { Server } from "../api/wire.js";
import type { Call } from "../connection.js";
import { markIn, markToMetadata } from "../labels.js";
import { awaitActionError, awaitFault } from "../read/failure.js";
import { describeServer, type Guest } from "../read/found.js";
import { inspect } from "../read/inspect.js";
import { isGone, isIdle, isStub } from "../read/server-state.js";

/** One server in the course of a write, as it was last seen. */
export class ServerHandle {
  private requestId: string | undefined;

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

  /** Reads its ports and volumes afresh. */
  async reinspect(): Promise<Guest> {
    this.found = await inspect(this.call, this.server);
    return this.found;
  }

  /** Waits until Nova has no task for the server and it `isDone`, or has failed. */
  async settle(isDone: (server: Server) => boolean = () => true): Promise<void> {
    const { id, mark } = this.found;
    await this.call.servers.until([{ id, uid: mark?.uid }], this.call.context, (servers) => {
      this.take(servers.find((server) => server.id === id));
      return isIdle(this.server) && (this.server.status === "ERROR" || isDone(this.server)) ? true : undefined;
    });
  }

  /** Reads the server afresh, and waits out any task that is under way. */
  async ready(): Promise<void> {
    await this.reread();
    if (!isIdle(this.server)) await this.settle();
  }

  /** Sends an action, once the mark has been checked. Nova answers before the work is done. */
  async act(action: string, body: (server: Server) => unknown = () => null, secret?: string): Promise<void> {
    await this.reread();
    const path = `${this.path}/action`;
    const { headers } = await this.call.api.send("compute", "POST", path, { [action]: body(this.server) }, { secret });
    this.requestId = [headers["x-openstack-request-id"]].flat()[0];
  }

  /** The error for an action that was accepted and did not work. Often its only trace is the action's record. */
  async failure(what: string, guess = "Nova gave no reason."): Promise<DroverError> {
    const reason = await (this.server.status === "ERROR"
      ? awaitFault(this.call, this.server)
      : awaitActionError(this.call, `${this.path}/os-instance-actions/${this.requestId}`, guess));
    const code = /no ?valid ?host|^conductor_(live_)?migrate_server|^cold_migrate/i.test(reason)
      ? "no-capacity"
      : "platform";
    const trace = this.requestId ? ` The cloud's logs have it as ${this.requestId}.` : "";
    return this.error(code, `${what}: ${reason.replace(/\.?$/, ".")}${trace}`);
  }

  /** Replaces the mark, together with other metadata, on the server as it was just read. */
  async putMark(mark: Mark | undefined, beside: Record<string, string> = {}): Promise<void> {
    const metadata = { ...beside, ...markToMetadata(mark, this.server.metadata) };
    if (Object.entries(metadata).every(([key, value]) => this.server.metadata[key] === value)) return;
    await this.call.api.send("compute", "POST", `${this.path}/metadata`, { metadata });
    this.assume({ metadata: { ...this.server.metadata, ...metadata } });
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
  }
}
