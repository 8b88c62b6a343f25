import { request as requestPlain } from "node:http";
import { request as requestSecure } from "node:https";
import type { Duplex } from "node:stream";
import { urlToHttpOptions } from "node:url";
import { getProxyForUrl } from "proxy-from-env";

/** The HTTP proxy that `https_proxy` and `no_proxy` choose for an HTTPS server, if any. */
export function proxyFor(origin: URL): URL | undefined {
  const named = origin.protocol === "https:" ? getProxyForUrl(origin.origin) : "";
  // The library puts "https://" before a bare "host:port", where curl and other tools mean "http://".
  const address = Object.values(process.env).includes(named) ? named : named.replace(/^https:/, "http:");
  const proxy = URL.canParse(address) ? new URL(address) : undefined;
  return proxy && /^https?:$/.test(proxy.protocol) ? proxy : undefined;
}

/** A tunnel to `origin`. The proxy sees only the host and port, since TLS runs inside it. */
export function dialThrough(proxy: URL, origin: URL, signal: AbortSignal): Promise<Duplex> {
  const { auth, ...address } = urlToHttpOptions(proxy);
  const target = `${origin.hostname}:${origin.port || 443}`;
  const headers = {
    host: target,
    ...(auth && { "proxy-authorization": `Basic ${Buffer.from(auth).toString("base64")}` }),
  };
  const request = proxy.protocol === "https:" ? requestSecure : requestPlain;
  return new Promise((resolve, reject) => {
    request({ ...address, method: "CONNECT", path: target, headers, agent: false, signal })
      .on("error", reject)
      .once("connect", ({ statusCode }, socket) => {
        if (statusCode === 200) return resolve(socket);
        socket.destroy();
        reject(new Error(`it answered ${statusCode}`));
      })
      .end();
  });
}
