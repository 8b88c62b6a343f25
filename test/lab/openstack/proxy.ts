import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { parse, stringify } from "yaml";
import type { LabService } from "./client.js";
import type { Lab } from "./index.js";

export interface Passing {
  /** Such as `POST compute/servers`, without the query. */
  line: string;
  body: string;
  headers: Record<string, string>;
}

/** Decides what becomes of a request. With no answer, the connection is cut. */
export type Interference = (request: Passing, forward: () => Promise<Response>) => Promise<Response | undefined>;

export interface LabProxy {
  /** Has the cloud "lab", with Nova, Neutron and Cinder behind the proxy. */
  cloudsFile: string;
  seen: Passing[];
  interfere: Interference | undefined;
  close(): Promise<void>;
}

const FORWARDED = ["x-auth-token", "openstack-api-version", "content-type", "accept"];

/** Stands between a driver and the lab, to record requests and to lose or delay them. */
export async function startProxy(lab: Lab): Promise<LabProxy> {
  const server = createServer(async (request, response) => {
    const [, service, rest = ""] = /^\/(\w+)(.*)$/.exec(request.url ?? "") ?? [];
    const { method } = request;
    try {
      const headers = Object.fromEntries(
        FORWARDED.filter((name) => request.headers[name]).map((name) => [name, String(request.headers[name])]),
      );
      const passing = { line: `${method} ${service}${rest.replace(/\?.*/, "")}`, body: await text(request), headers };
      proxy.seen.push(passing);
      const url = lab.facts.endpoints[service as LabService] + rest;
      const forward = (): Promise<Response> => fetch(url, { method, headers, body: passing.body || undefined });
      const reply = await (proxy.interfere ? proxy.interfere(passing, forward) : forward());
      if (!reply) return void response.destroy();
      const body = await reply.text();
      response.writeHead(reply.status, { "x-openstack-request-id": reply.headers.get("x-openstack-request-id") ?? "" });
      response.end(body);
    } catch {
      response.destroy();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  const { clouds } = parse(await readFile(lab.cloudsFile, "utf8"));
  for (const service of ["compute", "network", "volumev3"]) {
    clouds.lab[`${service}_endpoint_override`] = `http://127.0.0.1:${port}/${service}`;
  }
  const proxy: LabProxy = {
    cloudsFile: join(lab.folder, `tmp/clouds-${port}.yaml`),
    seen: [],
    interfere: undefined,
    async close() {
      server.closeAllConnections();
      await once(server.close(), "close");
    },
  };
  await writeFile(proxy.cloudsFile, stringify({ clouds }));
  return proxy;
}
