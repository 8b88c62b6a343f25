/** Uses tunnels as a program of its own, so that a test can see whether Node exits: program.ts MODE OPTIONS_JSON */
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { openTunnel, type Tunnel, type TunnelOptions, withTunnel } from "drover/ssh";

const [mode, json = "", count = "0"] = process.argv.slice(2);
const options = JSON.parse(json) as TunnelOptions;

/** Leaves a client connected, and with no listener for errors. */
async function talk({ host, port }: Tunnel): Promise<void> {
  const client = connect({ host, port, allowHalfOpen: true });
  client.write("x");
  await once(client, "data");
}

async function endings(): Promise<void> {
  const stop = new AbortController();
  const outcomes = await Promise.allSettled([
    withTunnel(options, (tunnel) => talk(tunnel).then(() => "returned")),
    withTunnel(options, (tunnel) => talk(tunnel).then(() => Promise.reject({ code: "thrown" }))),
    withTunnel({ ...options, signal: stop.signal }, (tunnel) =>
      talk(tunnel).then(() => new Promise(() => stop.abort())),
    ),
    openTunnel({ ...options, to: options.to.replace(/\d+$/, "1") }),
  ]);
  console.log(outcomes.map((outcome) => ("value" in outcome ? outcome.value : outcome.reason.code)).join(" "));
}

async function measure(): Promise<{ handles: number; files: number; heap: number }> {
  await sleep(300);
  for (let pass = 0; pass < 3; pass++) globalThis.gc?.();
  const { heapUsed, external } = process.memoryUsage();
  const files = readdirSync("/dev/fd").length;
  return { handles: process.getActiveResourcesInfo().length, files, heap: heapUsed + external };
}

async function cycles(): Promise<void> {
  const { signal } = new AbortController();
  const held = mode === "shared-cycles" ? await openTunnel(options) : undefined;
  const repeat = async (times: number): Promise<void> => {
    for (let cycle = 0; cycle < times; cycle++) {
      await withTunnel({ ...options, signal }, async ({ host, port }) => {
        await once(connect({ host, port }).end("x").resume(), "close");
      });
    }
  };
  await repeat(Number(count) / 5);
  const before = await measure();
  await repeat(Number(count));
  console.log(JSON.stringify({ before, after: await measure() }));
  await held?.close();
}

if (mode === "endings") await endings();
else if (mode === "hold") console.log((await openTunnel(options)).port);
else await cycles();
