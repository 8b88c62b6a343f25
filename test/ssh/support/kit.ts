import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer, type Server, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import type { SshOptions } from "drover/ssh";
import { afterEach, beforeEach, vi } from "vitest";
import { makeKey, type TestKey } from "./keys.js";
import type { Defer, ServerSpec, TestServer, World } from "./world.js";

export interface Host {
  /** The alias. */
  via: string;
  ssh: SshOptions & { configFile: string };
  server: TestServer;
  hostKey: TestKey;
  userKey: TestKey;
  /** Its name in `known_hosts`. */
  recordName: string;
}

interface HostSpec extends Partial<ServerSpec> {
  name?: string;
  /** Lines that go first in its Host block, and so win. */
  config?: string[];
  known?: boolean;
  /** Leaves its key out of the Host block. */
  keyless?: boolean;
}

/** What one test sets up. All of it lives in a folder that stands in for the home folder, and goes afterwards. */
export class Kit {
  folder = "";
  #cleanUps: (() => unknown)[] = [];
  #blocks: string[] = [];
  #known: string[] = [];

  constructor(readonly world: World) {}

  readonly defer: Defer = (cleanUp) => void this.#cleanUps.push(cleanUp);

  begin(): void {
    this.folder = mkdtempSync(join(tmpdir(), "drover-test-"));
    [this.#cleanUps, this.#blocks, this.#known] = [[], [], []];
    vi.stubEnv("HOME", this.folder).stubEnv("SSH_AUTH_SOCK", "");
  }

  async end(): Promise<void> {
    for (const cleanUp of this.#cleanUps.reverse()) await cleanUp();
    vi.unstubAllEnvs();
    rmSync(this.folder, { recursive: true, force: true });
  }

  write(name: string, text: string | Buffer): string {
    const path = join(this.folder, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text, { mode: 0o600 });
    return path;
  }

  /** Replaces `known_hosts`. */
  know(...lines: string[]): string {
    this.#known = lines;
    return this.write("known_hosts", lines.map((line) => `${line}\n`).join(""));
  }

  /** Adds a block to the configuration. The last block keeps `ssh` away from the real `~/.ssh`. */
  configure(...lines: string[]): string {
    this.#blocks.push(...lines);
    const sealed = [
      "Host *",
      `IdentityFile ${join(this.folder, "absent")}`,
      `UserKnownHostsFile ${join(this.folder, "known_hosts")}`,
      "GlobalKnownHostsFile /dev/null",
    ];
    return this.write("ssh_config", `${[...this.#blocks, ...sealed].join("\n")}\n`);
  }

  /** Starts a server with keys of its own, and an alias that reaches it. */
  async bastion(spec: HostSpec = {}): Promise<Host> {
    const { name = "bastion", config = [], known = true, keyless = false } = spec;
    const { hostKeys = [makeKey()], authorized = [makeKey()] } = spec;
    const server = await this.world.startServer({ ...spec, hostKeys, authorized }, join(this.folder, name), this.defer);
    const [hostKey, userKey] = [hostKeys[0]!, authorized[0]!];
    const recordName = `[${server.host}]:${server.port}`;
    if (known) this.know(...this.#known, `${recordName} ${hostKey.publicKey}`);
    const identity = keyless ? [] : [`IdentityFile ${this.write(`${name}.key`, userKey.privateKey)}`];
    const address = [`HostName ${server.host}`, `Port ${server.port}`, `User ${server.user}`];
    const configFile = this.configure(`Host ${name}`, ...config, ...address, ...identity);
    return { via: name, ssh: { configFile, transport: this.world.transport }, server, hostKey, userKey, recordName };
  }

  /** Starts any server where the SSH servers can reach it, and gives its port. */
  async listen(server: Server, path?: string): Promise<number> {
    const sockets = new Set<Socket>();
    server.on("connection", (socket: Socket) => {
      sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
    });
    await once(server.listen(path ? { path } : { host: this.world.here, port: 0 }), "listening");
    this.defer(() => {
      for (const socket of sockets) socket.destroy();
      server.close();
    });
    return (server.address() as AddressInfo).port;
  }

  /** Starts a TCP service, by default an echo, and gives its `host:port`. */
  async service(serve: (socket: Socket) => void = (socket) => socket.pipe(socket)): Promise<string> {
    return `${this.world.here}:${await this.listen(createServer({ allowHalfOpen: true }, serve))}`;
  }

  /** An address at which nothing listens. Port 1 is never handed out as a free port. */
  get closedPort(): string {
    return `${this.world.here}:1`;
  }

  /** A way to a server. After `cut`, the traffic of the connections so far vanishes with no reset. */
  async unreliable({ host, port }: TestServer): Promise<{ port: number; cut(): void }> {
    const pairs: [Socket, Socket][] = [];
    const relay = createServer({ noDelay: true }, (near) => {
      const far = connect({ host, port, noDelay: true }).on("error", () => {});
      this.defer(() => far.destroy());
      near.pipe(far).pipe(near);
      pairs.push([near, far]);
    });
    return {
      port: await this.listen(relay),
      cut() {
        for (const socket of pairs.splice(0).flat()) socket.unpipe();
      },
    };
  }
}

export function useKit(world: World): Kit {
  const kit = new Kit(world);
  beforeEach(() => kit.begin());
  afterEach(() => kit.end());
  return kit;
}
