import { setTimeout as sleep } from "node:timers/promises";

export type LabService = "identity" | "compute" | "network" | "image" | "volumev3";

/** The lab's `lab.json`. */
export interface LabFacts {
  endpoints: Record<LabService, string>;
  hosts: string[];
  password: string;
  projectId: string;
  flavors: Record<string, string>;
  images: Record<string, string>;
  networkId: string;
  publicNetworkId: string;
}

export interface Thing {
  id: string;
  name: string;
  [field: string]: unknown;
}

export interface LabServer extends Thing {
  status: string;
  hostId: string;
  flavor: { original_name: string; ram: number };
  image: { id: string } | "";
  metadata: Record<string, string>;
  tags: string[];
  "OS-EXT-STS:task_state": string | null;
  "OS-EXT-SRV-ATTR:host"?: string;
}

export interface LabPort extends Thing {
  device_id: string;
  device_owner: string;
  mac_address: string;
  network_id: string;
  fixed_ips: { ip_address: string }[];
  security_groups: string[];
}

/** In `VERIFY_RESIZE` the guest is already powered on. */
export const isRunning = ({ status }: LabServer): boolean => status === "ACTIVE" || status === "VERIFY_RESIZE";

export async function eventually<T>(what: string, look: () => Promise<T | undefined | false>): Promise<T> {
  for (const end = Date.now() + 240_000; Date.now() < end; await sleep(500)) {
    const seen = await look();
    if (seen) return seen;
  }
  throw new Error(`Timed out waiting for ${what}.`);
}

/** The lab's APIs through plain `fetch`. It shares no code with the driver, so it can judge it. */
export class LabClient {
  private token: Promise<string> | undefined;

  constructor(
    private readonly facts: LabFacts,
    private readonly user: string,
  ) {}

  async call<T = Record<string, Thing>>(service: LabService, method: string, path: string, body?: unknown): Promise<T> {
    this.token ??= this.logIn();
    const version = { compute: "compute 2.93", volumev3: "volume 3.60" }[service as string] ?? "";
    const headers = { "x-auth-token": await this.token, "openstack-api-version": version };
    const text = await (await this.send(service, method, path, body, headers)).text();
    return text ? JSON.parse(text) : (undefined as T);
  }

  async list<T = Thing>(service: LabService, path: string, key: string): Promise<T[]> {
    const items: T[] = [];
    for (let search: string | undefined = ""; search !== undefined; ) {
      const page: Record<string, unknown> = await this.call(service, "GET", path + search);
      items.push(...(page[key] as T[]));
      const links = page[`${key}_links`] as { rel: string; href: string }[] | undefined;
      search = links?.find(({ rel }) => rel === "next")?.href.replace(/^[^?]*/, "");
    }
    return items;
  }

  /** Sorted by name. */
  async servers(): Promise<LabServer[]> {
    const servers = await this.list<LabServer>("compute", "/servers/detail", "servers");
    return servers.sort((a, b) => a.name.localeCompare(b.name));
  }

  async server(id: string): Promise<LabServer> {
    return (await this.call<{ server: LabServer }>("compute", "GET", `/servers/${id}`)).server;
  }

  /** The ports that are not a router's or a floating IP's own. */
  async ports(): Promise<LabPort[]> {
    const ports = await this.list<LabPort>("network", "/v2.0/ports", "ports");
    return ports.filter(({ device_owner }) => !device_owner.startsWith("network:"));
  }

  floatingIps = (): Promise<Thing[]> => this.list("network", "/v2.0/floatingips", "floatingips");
  volumes = (): Promise<Thing[]> => this.list("volumev3", "/volumes/detail", "volumes");
  volumeSnapshots = (): Promise<Thing[]> => this.list("volumev3", "/snapshots/detail", "snapshots");
  /** The project's own. */
  images = async (): Promise<Thing[]> => {
    const path = `/v2/images?owner=${this.facts.projectId}`;
    return (await this.call<{ images: Thing[] }>("image", "GET", path)).images;
  };
  serverGroups = (): Promise<Thing[]> => this.list("compute", "/os-server-groups", "server_groups");

  /** What has been done to a server, oldest first. */
  async actions(id: string): Promise<string[]> {
    const path = `/servers/${id}/os-instance-actions`;
    const actions: string[] = [];
    for (let marker = ""; ; ) {
      const page = (await this.call<{ instanceActions: Thing[] }>("compute", "GET", path + marker)).instanceActions;
      if (page.length === 0) return actions.reverse();
      actions.push(...page.map(({ action }) => String(action)));
      marker = `?marker=${page.at(-1)?.request_id}`;
    }
  }

  async act(id: string, action: Record<string, unknown>, status: string): Promise<LabServer> {
    await this.call("compute", "POST", `/servers/${id}/action`, action);
    return this.awaitStatus(id, status);
  }

  awaitStatus(id: string, status: string): Promise<LabServer> {
    return eventually(`${id} to be ${status}`, async () => {
      const server = await this.server(id);
      return server.status === status && !server["OS-EXT-STS:task_state"] && server;
    });
  }

  /** A server as someone would make it by hand. */
  async boot(name: string, settings: object = {}): Promise<LabServer> {
    const { flavors, images, networkId } = this.facts;
    const made = {
      name,
      flavorRef: flavors["lab.small"],
      imageRef: images["lab-image"],
      networks: [{ uuid: networkId }],
      ...settings,
    };
    const { server } = await this.call<{ server: Thing }>("compute", "POST", "/servers", { server: made });
    return this.awaitStatus(server.id, "ACTIVE");
  }

  /** A new volume on a server, as someone would add it by hand. */
  async addVolume(serverId: string, name: string, delete_on_termination: boolean): Promise<string> {
    const volumeId = (await this.call("volumev3", "POST", "/volumes", { volume: { name, size: 1 } })).volume?.id ?? "";
    await this.awaitVolume(volumeId, "available");
    const body = { volumeAttachment: { volumeId, delete_on_termination } };
    await this.call("compute", "POST", `/servers/${serverId}/os-volume_attachments`, body);
    await this.awaitVolume(volumeId, "in-use");
    return volumeId;
  }

  async awaitVolume(id: string, status: string): Promise<void> {
    const isThere = async () => (await this.call("volumev3", "GET", `/volumes/${id}`)).volume?.status === status;
    await eventually(`${id} to be ${status}`, isThere);
  }

  async deleteVolumeSnapshots(): Promise<void> {
    await eventually("no volume snapshots", async () => {
      const snapshots = await this.volumeSnapshots();
      for (const { id, status } of snapshots) {
        if (/^(available|error)/.test(String(status))) await this.call("volumev3", "DELETE", `/snapshots/${id}`);
      }
      return snapshots.length === 0;
    });
  }

  async deleteServers(ids: readonly string[]): Promise<void> {
    await Promise.all(ids.map((id) => this.call("compute", "DELETE", `/servers/${id}`)));
    await eventually("deletions", async () => (await this.servers()).every(({ id }) => !ids.includes(id)));
  }

  /** Everything that a fleet could leave in the project, as "kind name". */
  async everything(): Promise<string[]> {
    const kinds = { server: this.servers(), port: this.ports(), volume: this.volumes() };
    const copies = { snapshot: this.volumeSnapshots(), image: this.images() };
    const lists = Object.entries({ ...kinds, ...copies, group: this.serverGroups(), floatingIp: this.floatingIps() });
    const named = lists.map(async ([kind, things]) => (await things).map(({ name, id }) => `${kind} ${name || id}`));
    return (await Promise.all(named)).flat();
  }

  /** Deletes all of that. */
  async reset(): Promise<void> {
    if ((await this.everything()).length === 0) return;
    await this.deleteVolumeSnapshots();
    await this.deleteServers((await this.servers()).map(({ id }) => id));
    const wipe = async (service: LabService, path: string, things: Promise<Thing[]>): Promise<void> => {
      for (const { id } of await things) await this.call(service, "DELETE", `${path}/${id}`);
    };
    await wipe("image", "/v2/images", this.images());
    await wipe("network", "/v2.0/floatingips", this.floatingIps());
    await wipe("network", "/v2.0/ports", this.ports());
    await wipe("compute", "/os-server-groups", this.serverGroups());
    const isAtRest = ({ status }: Thing): boolean => /^(available|error|deleting)/.test(String(status));
    await eventually("idle volumes", async () => (await this.volumes()).every(isAtRest));
    await wipe(
      "volumev3",
      "/volumes",
      this.volumes().then((all) => all.filter(({ status }) => status !== "deleting")),
    );
    await eventually("no volumes", async () => (await this.volumes()).length === 0);
  }

  private async send(service: LabService, method: string, path: string, body: unknown, extra = {}): Promise<Response> {
    const headers = { "content-type": "application/json", ...extra };
    const reply = await fetch(this.facts.endpoints[service] + path, { method, headers, body: JSON.stringify(body) });
    if (!reply.ok) throw new Error(`${method} ${path}: ${reply.status} ${await reply.text()}`);
    return reply;
  }

  private async logIn(): Promise<string> {
    const user = { name: this.user, password: this.facts.password, domain: { id: "default" } };
    const auth = {
      identity: { methods: ["password"], password: { user } },
      scope: { project: { id: this.facts.projectId } },
    };
    const reply = await this.send("identity", "POST", "/auth/tokens", { auth });
    await reply.text();
    return reply.headers.get("x-subject-token") ?? "";
  }
}

/** Counts the running servers as fast as is polite while `work` runs, and gives its result with each count. */
export async function countRunningDuring<T>(client: LabClient, work: () => Promise<T>, pauseMs = 200) {
  const counts: number[] = [];
  let isOver = false;
  const polling = (async () => {
    for (; !isOver; await sleep(pauseMs)) counts.push((await client.servers()).filter(isRunning).length);
  })();
  const working = work().finally(() => {
    isOver = true;
  });
  await Promise.allSettled([working, polling]);
  await polling;
  return { result: await working, counts };
}
