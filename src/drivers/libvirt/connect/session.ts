import { throwIfAborted } from "../../../base/errors.js";
import { untilAborted } from "../../../base/wait.js";
import type { DriverContext } from "../../driver.js";
import type { Settings } from "../options.js";
import { RpcClient } from "../rpc/client.js";
import type { Procedure } from "../rpc/procedures.js";
import type { Host } from "./host.js";

/** One host, for the length of one driver call. */
export class Session {
  readonly name: string;

  constructor(
    readonly host: Host,
    readonly settings: Settings,
    readonly context: DriverContext,
  ) {
    this.name = host.name;
  }

  /** A quick call, pipelined with all others. The driver stops waiting for it when the signal fires. */
  read<Args extends unknown[], Result>(procedure: Procedure<Args, Result>, ...args: Args): Promise<Result> {
    const { signal } = this.context;
    throwIfAborted(signal);
    const channel = this.host.channel("reads");
    if (channel instanceof RpcClient) return channel.call(procedure, ...args);
    return untilAborted(channel, signal).then((client) => client.call(procedure, ...args));
  }

  /** A write, or a read that may wait for a domain's job, on a channel of its own. */
  send<Args extends unknown[], Result>(procedure: Procedure<Args, Result>, ...args: Args): Promise<Result> {
    return this.borrow((client) => {
      if (procedure.writes) this.context.beforeWrite();
      return client.call(procedure, ...args);
    });
  }

  borrow<T>(use: (client: RpcClient) => Promise<T>): Promise<T> {
    return this.host.borrow(this.context.signal, use);
  }

  /** Shares a read of this host among all calls of the operation. */
  once<T>(key: string, read: () => Promise<T>): Promise<T> {
    return this.context.once(`libvirt/${this.settings.name}/${this.name}/${key}`, read);
  }
}

/** Borrows a channel to each of two hosts, in one fixed order so that opposite moves cannot wait for each other. */
export function borrowPair<T>(
  from: Session,
  to: Session,
  use: (source: RpcClient, target: RpcClient) => Promise<T>,
  signal = from.context.signal,
): Promise<T> {
  return from.name < to.name
    ? from.host.borrow(signal, (source) => to.host.borrow(signal, (target) => use(source, target)))
    : to.host.borrow(signal, (target) => from.host.borrow(signal, (source) => use(source, target)));
}
