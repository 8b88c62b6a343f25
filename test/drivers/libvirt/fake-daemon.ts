import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { systemClock } from "../../../src/base/clock.js";
import type { DriverContext } from "../../../src/drivers/driver.js";
import { errorBody, FAULT, LibvirtError } from "../../../src/drivers/libvirt/rpc/errors.js";
import {
  encodePacket,
  KEEPALIVE,
  type Packet,
  PacketParser,
  PROGRAM,
  STATUS,
  TYPE,
} from "../../../src/drivers/libvirt/rpc/packet.js";
import { CALL, type DomainRef, type Procedure } from "../../../src/drivers/libvirt/rpc/procedures.js";
import { type Codec, Reader } from "../../../src/drivers/libvirt/rpc/xdr.js";
import type { Mark } from "../../../src/model/mark.js";
import { encodeMark } from "../../../src/model/mark-format.js";

type Calls = typeof CALL;
type Handlers = {
  [Name in keyof Calls]?: Calls[Name] extends Procedure<infer Args, infer Result>
    ? (...args: Args) => Result | Promise<Result>
    : never;
};

export interface FakeDomain {
  name: string;
  uuid: string;
  state: number;
  reason?: number;
  isTransient?: boolean;
  mark?: Mark;
  /** Elements such as `<os>` and `<cpu>`. */
  machine?: string;
  /** The content of `<devices>`. */
  devices?: string;
}

export const never = (): Promise<never> => new Promise(() => {});

export const context: DriverContext = {
  signal: new AbortController().signal,
  clock: systemClock,
  beforeWrite() {},
  progress() {},
  once: (_, read) => read(),
};

export function markedDomain(fields: Partial<FakeDomain> = {}): FakeDomain & { mark: Mark } {
  const uuid = randomUUID();
  const mark = {
    fleet: "shop",
    key: "db",
    uid: uuid,
    id: uuid,
    generation: 1,
    store: "s",
    nics: [],
    disks: [],
    digests: {},
    rules: {},
  };
  return { name: "db", uuid, state: 1, ...fields, mark };
}

const refOf = ({ name, uuid, state }: FakeDomain): DomainRef => ({ name, uuid, id: state === 5 ? -1 : 1 });

function xmlOf(domain: FakeDomain): string {
  const mark = domain.mark ? `<d:vm xmlns:d="urn:drover:vm"><d:mark>${encodeMark(domain.mark)}</d:mark></d:vm>` : "";
  return `<domain type='kvm'${domain.state === 5 ? "" : " id='1'"}><name>${domain.name}</name><metadata>${mark}</metadata>
    <memory unit='KiB'>262144</memory><vcpu>1</vcpu>${domain.machine ?? ""}<devices>${domain.devices ?? ""}</devices></domain>`;
}

/** A daemon on a socket of its own that speaks real packets. Like libvirt, it works on five calls of a connection at a time. */
export class FakeDaemon {
  domains: FakeDomain[] = [];
  /** It reads on, but answers nothing. */
  isFrozen = false;
  readonly calls: string[] = [];
  readonly sockets = new Set<Socket>();
  readonly handlers: Handlers = {
    authList: () => [0],
    open: () => {},
    nodeInfo: () => ({ cpuModel: undefined, memoryKiB: 2 ** 24, cpus: 8 }),
    listPools: () => [],
    listDomains: (_, flags) =>
      this.domains.filter(({ isTransient }) => flags === 0 || (flags === 8 && isTransient)).map(refOf),
    domainStats: () =>
      this.domains.map((it) => ({
        domain: refOf(it),
        params: [
          ["state.state", it.state],
          ["state.reason", it.reason ?? 1],
        ],
      })),
    domainXml: ({ uuid }) =>
      xmlOf(this.domains.find((it) => it.uuid === uuid) ?? refuse(FAULT.noDomain, "Domain not found")),
  };

  constructor(readonly path: string) {}

  /** The answers of a host that runs these kinds of domain, and whose default pool has any image that is asked for. */
  static withImage(types: string[], host = ""): Handlers {
    const pool = { name: "default", uuid: "00000000-0000-0000-0000-000000000001" };
    const domains = types.map((type) => `<domain type='${type}'/>`).join("");
    return {
      capabilities: () => `<capabilities>${host}<guest><arch name='x86_64'>${domains}</arch></guest></capabilities>`,
      domainCapabilities: () => "<domainCapabilities><vcpu max='4'/></domainCapabilities>",
      listPools: () => [pool],
      poolXml: () => `<pool type='dir'><available>${2 ** 40}</available><target><path>/images</path></target></pool>`,
      listVolumes: () => [],
      volumeInfo: () => ({ type: 0, capacity: 2 ** 30 }),
      volumeXml: () => `<volume><capacity>${2 ** 30}</capacity><target><format type='qcow2'/></target></volume>`,
    };
  }

  static async start(): Promise<FakeDaemon> {
    const folder = await mkdtemp(join(tmpdir(), "drover-"));
    const daemon = new FakeDaemon(join(folder, "sock"));
    const server = createServer((socket) => daemon.#serve(socket)).listen(daemon.path);
    onTestFinished(async () => {
      daemon.hangUp();
      server.close();
      await rm(folder, { recursive: true });
    });
    await once(server, "listening");
    return daemon;
  }

  host(name: string): { uri: string; name: string } {
    return { uri: `qemu:///system?socket=${this.path}`, name };
  }

  hangUp(): void {
    for (const socket of this.sockets) socket.destroy();
  }

  #serve(socket: Socket): void {
    this.sockets.add(socket);
    const parser = new PacketParser();
    const waiting: Packet[] = [];
    let working = 0;
    const work = (): void => {
      for (const packet of waiting.splice(0, this.isFrozen ? 0 : 5 - working)) {
        working++;
        void this.#answer(packet).then((reply) => {
          if (!socket.destroyed) socket.write(reply);
          working--;
          work();
        });
      }
    };
    socket.on("data", (chunk) => {
      parser.push(chunk, (packet) => waiting.push(packet));
      work();
    });
    socket.on("error", () => {}).on("close", () => this.sockets.delete(socket));
  }

  async #answer(packet: Packet): Promise<Buffer> {
    if (packet.program === PROGRAM.keepalive) return encodePacket({ ...packet, procedure: KEEPALIVE.pong });
    const [name, procedure] = Object.entries(CALL).find(
      ([, { number, program = PROGRAM.remote }]) => number === packet.procedure && program === packet.program,
    )!;
    this.calls.push(name);
    const input = new Reader(packet.body);
    const body: Buffer[] = [];
    try {
      const handler = this.handlers[name as keyof Calls] ?? (() => refuse(FAULT.noSupport, `${name} is not supported`));
      const result: unknown = await Reflect.apply(
        handler,
        undefined,
        procedure.args.map((codec) => codec.read(input)),
      );
      (procedure.result as Codec<unknown>).write(body, result);
      return encodePacket({ ...packet, type: TYPE.reply }, body);
    } catch (error) {
      if (!(error instanceof LibvirtError)) throw error;
      errorBody.write(body, { code: error.code, subsystem: 10, message: error.message });
      return encodePacket({ ...packet, type: TYPE.reply, status: STATUS.error }, body);
    }
  }
}

export function refuse(code: number, message: string): never {
  throw new LibvirtError(code, message);
}
