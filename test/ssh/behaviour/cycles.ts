import { expect } from "vitest";
import { eventually, startScript } from "../support/clients.js";
import type { Kit } from "../support/kit.js";
import { PROGRAM } from "./tunnels.js";

/** Opens, uses and closes a tunnel `count` times in a process of its own, after a fifth as many to warm up. */
export async function expectNoGrowth(kit: Kit, mode: "cycles" | "shared-cycles", count: number): Promise<void> {
  const { via, ssh, server } = await kit.bastion();
  const { child, finished } = startScript(PROGRAM, [
    mode,
    JSON.stringify({ via, ssh, to: await kit.service() }),
    `${count}`,
  ]);
  kit.defer(() => child.kill());
  const { code, stdout, stderr } = await finished;
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });

  const { before, after } = JSON.parse(stdout);
  expect([after.handles, after.files]).toEqual([before.handles, before.files]);
  // Compiled code accounts for some. A stream or a connection kept from each cycle would be several times this.
  expect(after.heap - before.heap).toBeLessThan(1024 * 1024);
  expect(server.logins()).toBe(mode === "cycles" ? count * 1.2 : 1);
  await eventually(async () => expect(await server.sessions()).toBe(0));
}
