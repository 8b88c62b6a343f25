import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export const TOKEN = "0123456789abcdef";
export const SUBNET = { prefixId: 7, cidr: "198.18.0.0/16" };

export interface RacyIpam {
  url: string;
  rows: { id: number; address: string; description: string; vrf?: number | undefined }[];
  /** The VRF of the prefix, which is in the global table by default. */
  vrf?: number | undefined;
  /** Runs between finding a free address and recording it, which is the race. */
  pause: () => Promise<unknown>;
  /** Cuts the connection after so many of the next allocations have been recorded. */
  repliesToLose: number;
  stop(): Promise<void>;
}

/** A stand-in on loopback for the four calls of NetBox's API that a pool needs, whose allocation is not atomic. */
export async function startRacyIpam(): Promise<RacyIpam> {
  let lastId = 0;

  async function answer(method: string, { pathname, searchParams }: URL, body: string): Promise<[number, unknown?]> {
    if (method === "POST" && pathname === `/api/ipam/prefixes/${SUBNET.prefixId}/available-ips/`) {
      const used = new Set(ipam.rows.map(({ address }) => address));
      let host = 1;
      const address = (): string => `198.18.${host >> 8}.${host & 255}/16`;
      while (used.has(address())) host++;
      await ipam.pause();
      ipam.rows.push({ id: ++lastId, address: address(), description: JSON.parse(body).description, vrf: ipam.vrf });
      return [201, ipam.rows.at(-1)];
    }
    if (method === "GET" && pathname === `/api/ipam/prefixes/${SUBNET.prefixId}/`) {
      return [200, { id: SUBNET.prefixId, prefix: SUBNET.cidr, vrf: ipam.vrf ? { id: ipam.vrf } : null }];
    }
    if (method === "GET" && pathname === "/api/ipam/ip-addresses/" && searchParams.get("parent") === SUBNET.cidr) {
      const results = ipam.rows
        .filter(({ description }) => description === searchParams.get("description"))
        .filter(({ vrf = null }) => [null, String(vrf)].includes(searchParams.get("vrf_id")));
      return [200, { count: results.length, next: null, previous: null, results }];
    }
    const index = ipam.rows.findIndex(({ id }) => pathname === `/api/ipam/ip-addresses/${id}/`);
    if (method !== "DELETE" || index < 0) return [404, { detail: "Not found." }];
    ipam.rows.splice(index, 1);
    return [204];
  }

  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => undefined);
    if (body === undefined) return;
    const [status, json] =
      request.headers.authorization === `Token ${TOKEN}`
        ? await answer(request.method!, new URL(request.url!, ipam.url), body)
        : [403, { detail: "Invalid token" }];
    if (status === 201 && ipam.repliesToLose > 0) {
      ipam.repliesToLose--;
      response.destroy();
    } else response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(json));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");

  const ipam: RacyIpam = {
    url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    rows: [],
    pause: () => sleep(1),
    repliesToLose: 0,
    async stop() {
      server.closeAllConnections();
      await once(server.close(), "close");
    },
  };
  return ipam;
}
