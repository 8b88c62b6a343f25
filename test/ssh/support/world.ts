import type { SshOptions } from "drover/ssh";
import type { TestKey } from "./keys.js";

export interface ServerSpec {
  hostKeys: TestKey[];
  authorized: TestKey[];
  password?: string;
  /** The key and then the password are both needed. */
  twoStep?: boolean;
  forbidsForwarding?: boolean;
  /** More lines of `sshd_config`, for a real server. */
  extra?: string[];
}

/** An SSH server that a test controls. */
export interface TestServer {
  host: string;
  port: number;
  user: string;
  /** Each `host:port` that it was asked to dial. */
  readonly forwards: string[];
  logins(): number;
  /** How many clients are connected now. */
  sessions(): Promise<number>;
  /** Stops listening and drops every client. */
  stop(): Promise<void>;
  /** Listens again on the same port, with these changes. */
  start(changes?: Partial<ServerSpec>): Promise<void>;
}

export type Defer = (cleanUp: () => unknown) => void;

/** Where the shared behaviours run: against ssh2's own server, or against OpenSSH in the lab. */
export interface World {
  transport: NonNullable<SshOptions["transport"]>;
  /** This process's address, as the servers see it. */
  readonly here: string;
  startServer(spec: ServerSpec, folder: string, defer: Defer): Promise<TestServer>;
  /** Gives the agent's socket. */
  startAgent(keys: TestKey[], folder: string, defer: Defer): Promise<string>;
}
