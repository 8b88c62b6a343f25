// A pool that takes its addresses from a prefix in NetBox. Copy it, and give it to createRegistry or createCluster:
//
//   const lan = netboxPool({ url: "https://netbox.example", token, prefixId: 7, cidr: "192.0.2.0/24" });
//   const registry = createRegistry({ store: fileStore(".drover"), pools: { lan } });
//   await registry.allocate("lan", "db");
import type { IpamPool } from "drover";

export interface NetboxSettings {
  url: string;
  token: string;
  /** The id of the prefix in NetBox, and the subnet that it stands for. */
  prefixId: number;
  cidr: string;
  gateway?: string;
}

interface Prefix {
  vrf: { id: number } | null;
}

interface IpAddress {
  id: number;
  /** With its prefix length, as in "192.0.2.7/24". */
  address: string;
}

export function netboxPool({ url, token, prefixId, cidr, gateway }: NetboxSettings): IpamPool {
  // NetBox's newer tokens start with "nbt_", and go under another scheme.
  const authorization = `${token.startsWith("nbt_") ? "Bearer" : "Token"} ${token}`;

  async function request(method: string, path: string, signal: AbortSignal, body?: object): Promise<unknown> {
    const response = await fetch(`${url.replace(/\/$/, "")}/api/ipam/${path}`, {
      method,
      signal,
      headers: { authorization, accept: "application/json", "content-type": "application/json" },
      body: body && JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`NetBox answered ${response.status} to ${method} ${path}: ${text.slice(0, 200)}`);
    return text ? JSON.parse(text) : undefined;
  }

  // The description ties an address to its key, so that it can be found again after a crash or a lost reply.
  const descriptionOf = (key: string): string => `drover:${key}`;

  let vrfId: string | undefined;

  async function addressesOf(key: string, signal: AbortSignal): Promise<IpAddress[]> {
    // Other VRFs may hold the same subnet, and in it the same key. "null" stands for the global table.
    vrfId ??= String(((await request("GET", `prefixes/${prefixId}/`, signal)) as Prefix).vrf?.id ?? null);
    const query = new URLSearchParams({ parent: cidr, vrf_id: vrfId, description: descriptionOf(key) });
    const { results } = (await request("GET", `ip-addresses/?${query}`, signal)) as { results: IpAddress[] };
    return results.sort((a, b) => b.id - a.id);
  }

  return {
    cidr,
    gateway,
    async take(key, { signal }) {
      const body = { description: descriptionOf(key), status: "active" };
      return ((await request("POST", `prefixes/${prefixId}/available-ips/`, signal, body)) as IpAddress).address;
    },
    // The newest, since an older one was found to be in use and passed over.
    lookup: async (key, { signal }) => (await addressesOf(key, signal))[0]?.address,
    async release(value, key, { signal }) {
      for (const { id, address } of await addressesOf(key, signal)) {
        if (address.startsWith(`${value}/`)) await request("DELETE", `ip-addresses/${id}/`, signal);
      }
    },
  };
}
