import { Duplex } from "node:stream";
import { setImmediate as turn } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { isDroverError } from "../../../src/base/errors.js";
import { RpcClient } from "../../../src/drivers/libvirt/rpc/client.js";
import { encodePacket, type Packet, PacketParser, PROGRAM } from "../../../src/drivers/libvirt/rpc/packet.js";
import { CALL } from "../../../src/drivers/libvirt/rpc/procedures.js";
import { MalformedError } from "../../../src/drivers/libvirt/rpc/xdr.js";

const SEEDED = { seed: 20008086, numRuns: 400 };
const DOMAIN = { name: "db", uuid: "00112233-4455-6677-8899-aabbccddeeff", id: -1 };
const VOLUME = { pool: "default", name: "v", key: "/v" };

const hex = (text: string): Buffer => Buffer.from(text.replace(/#.*|\s/g, ""), "hex");
const reply = (procedure: number, serial: number, body: Buffer, type = 1, status = 0): Buffer =>
  encodePacket({ program: PROGRAM.remote, procedure, type, serial, status }, [body]);

const STATS_BODY = hex(`
  00000001                                      # one domain
  00000002 64620000                             # "db"
  00112233 44556677 8899aabb ccddeeff ffffffff  # uuid, id
  00000002                                      # two parameters
  00000001 61000000 00000001 00000005           # a: int 5
  00000001 62000000 00000004 00000001 00000002  # b: unsigned 64-bit`);

function connect(): { client: RpcClient; wire: Duplex; sent: Buffer[] } {
  const sent: Buffer[] = [];
  const write = (chunk: Buffer, _: unknown, done: () => void): void => {
    sent.push(chunk);
    done();
  };
  const wire = new Duplex({ read() {}, write });
  return { client: new RpcClient(wire, { name: "hv1", timeoutMs: 60_000 }), wire, sent };
}

function split(bytes: Buffer, cuts: number[]): Buffer[] {
  const places = [0, ...cuts.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
  return places.slice(1).map((end, index) => bytes.subarray(places[index], end));
}

describe("the packet parser", () => {
  const word = fc.integer({ min: 0, max: 2 ** 32 - 1 });
  const body = fc.uint8Array({ maxLength: 200 }).map((bytes) => Buffer.from(bytes));
  const packet = fc.record({ program: word, procedure: word, type: word, serial: word, status: word, body });

  test("gives back the same packets however the stream is cut", () => {
    const property = fc.property(fc.array(packet), fc.array(fc.nat()), (packets, cuts) => {
      const parser = new PacketParser();
      const read: Packet[] = [];
      const stream = Buffer.concat(packets.map((it) => encodePacket(it, [it.body])));
      for (const chunk of split(stream, cuts)) parser.push(chunk, (it) => read.push(it));
      expect(read).toEqual(packets);
    });
    fc.assert(property, SEEDED);
  });

  test("meets any bytes with packets, patience or its own error", () => {
    const plausible = fc
      .tuple(fc.integer({ min: 0, max: 80 }), body)
      .map(([length, rest]) => Buffer.concat([Buffer.of(0, 0, 0, length), rest]));
    const property = fc.property(fc.array(fc.oneof(body, plausible)), (chunks) => {
      const parser = new PacketParser();
      try {
        for (const chunk of chunks) parser.push(chunk, () => {});
      } catch (error) {
        expect(error).toBeInstanceOf(MalformedError);
      }
    });
    fc.assert(property, SEEDED);
  });
});

describe("the client", () => {
  test("writes a call as the protocol lays it out", async () => {
    const { client, sent } = connect();
    client.call(CALL.setMetadata, DOMAIN, 2, "<a/>é", undefined, undefined, 3).catch(() => {});
    await turn();
    client.close();
    const expected = hex(`
      00000058 20008086 00000001 00000108 00000000 00000001 00000000  # length, program, version, 264, call, serial, ok
      00000002 64620000 00112233 44556677 8899aabb ccddeeff ffffffff  # domain
      00000002                                                        # type
      00000001 00000006 3c612f3e c3a90000                             # present, six bytes, padded
      00000000 00000000 00000003                                      # absent, absent, flags`);
    expect(Buffer.concat(sent)).toEqual(expected);
  });

  test("matches replies that come out of order, and answers a ping between them", async () => {
    const { client, wire, sent } = connect();
    const calls = Promise.all([client.call(CALL.domainStats, [], 1, 0), client.call(CALL.version)]);
    const ping = hex("0000001c 6b656570 00000001 00000001 00000002 00000000 00000000");
    wire.push(Buffer.concat([reply(157, 2, hex("00000000 00895440")), ping, reply(344, 1, STATS_BODY)]));
    expect(await calls).toEqual([
      [
        {
          domain: DOMAIN,
          params: [
            ["a", 5],
            ["b", 2 ** 32 + 2],
          ],
        },
      ],
      9_000_000,
    ]);
    await turn();
    expect(Buffer.concat(sent).subarray(-28)).toEqual(
      hex("0000001c 6b656570 00000001 00000002 00000002 00000000 00000000"),
    );
    client.close();
  });

  test("keeps the daemon's error code, and carries on after it", async () => {
    const { client, wire } = connect();
    const call = client.call(CALL.start, DOMAIN, 0);
    wire.push(reply(196, 1, hex("00000037 0000000a 00000001 00000004 6e6f1b21"), 1, 1));
    await expect(call).rejects.toMatchObject({
      message: "libvirt on hv1 could not start the domain: no\\u001b!.",
      outcomeUnknown: false,
      cause: { code: 55 },
    });
    expect(client.isOpen).toBe(true);
    client.close();
  });

  test.each([
    ["an oversized packet, without waiting for it", hex("7fffffff"), /claims to be 2147483647 bytes/],
    ["a packet shorter than its header", hex("00000004"), /claims to be 4 bytes/],
    ["a greeting from a login script", Buffer.from("Welcome to hv1\n"), /it is text.*Welcome/],
    ["a list longer than its packet", reply(344, 1, hex("7fffffff")), /does not fit/],
    ["a string longer than its packet", reply(344, 1, hex("00000001 ffffffff")), /runs past the end/],
    ["a reply to another call", reply(14, 1, STATS_BODY), /matches no call/],
  ])("refuses %s", async (_, bytes, message) => {
    const { client, wire } = connect();
    const call = client.call(CALL.domainStats, [], 1, 0);
    wire.push(bytes);
    await expect(call).rejects.toMatchObject({
      code: "protocol",
      host: "hv1",
      message: expect.stringMatching(message),
    });
    expect(wire.destroyed).toBe(true);
  });

  test("ends a call with a result or one of Drover's errors, whatever damage its reply has taken", async () => {
    const damage = fc.array(fc.tuple(fc.nat(), fc.integer({ min: 0, max: 255 })), { minLength: 1, maxLength: 4 });
    const codes = new Set<string>();
    const property = fc.asyncProperty(damage, fc.option(fc.nat(120)), fc.array(fc.nat()), async (edits, end, cuts) => {
      const bytes = reply(344, 1, STATS_BODY);
      for (const [at, value] of edits) bytes[at % bytes.length] = value;
      const { client, wire } = connect();
      const call = client.call(CALL.domainStats, [], 1, 0);
      for (const chunk of split(bytes.subarray(0, end ?? undefined), cuts)) wire.push(chunk);
      wire.push(null);
      codes.add(
        await call.then(
          () => "result",
          (error) => (isDroverError(error) ? error.code : Promise.reject(error)),
        ),
      );
    });
    await fc.assert(property, SEEDED);
    expect([...codes]).toEqual(expect.arrayContaining(["result", "protocol", "unreachable"]));
  });

  test("says of a write that was cut off, and not of a read, that its outcome is unknown", async () => {
    const { client, wire } = connect();
    const calls = Promise.allSettled([client.call(CALL.destroy, DOMAIN, 0), client.call(CALL.domainXml, DOMAIN, 0)]);
    wire.push(null);
    expect(await calls).toMatchObject([
      { reason: { code: "unreachable", outcomeUnknown: true } },
      { reason: { code: "unreachable", outcomeUnknown: false, retryable: true } },
    ]);
  });

  test("stops an upload that the daemon fails halfway", async () => {
    const { client, wire } = connect();
    let pieces = 0;
    async function* endless(): AsyncIterable<Buffer> {
      for (;;) {
        if (++pieces === 3) wire.push(reply(208, 1, hex("00000026 00000012 00000001 00000004 66756c6c"), 3, 1));
        yield Buffer.alloc(1000);
        await turn();
      }
    }
    const upload = client.upload(VOLUME, endless());
    wire.push(reply(208, 1, Buffer.alloc(0)));
    await expect(upload).rejects.toThrow(/could not take the upload: full/);
    client.close();
  });

  test("does not take a download that was cut off for a whole one", async () => {
    const { client, wire } = connect();
    const reading = (async () => {
      for await (const _ of client.download(VOLUME)) wire.push(null);
    })();
    wire.push(Buffer.concat([reply(209, 1, Buffer.alloc(0)), reply(209, 1, Buffer.from("half"), 3, 2)]));
    await expect(reading).rejects.toMatchObject({ code: "unreachable" });
  });
});
