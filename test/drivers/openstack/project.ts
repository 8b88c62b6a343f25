import { createCluster, memoryStore, type VmSpec } from "drover";
import { onTestFinished } from "vitest";
import type { Server } from "../../../src/drivers/openstack/api/wire.js";
import { NOVA, startStandIn } from "./stand-in.js";

type Things = Record<string, unknown>[];

export const DEBIAN = { id: "i1", name: "debian", status: "active" };
export const LAN = { id: "n1", name: "lan", project_id: "p1" };
export const SMALL = { id: "f1", name: "small", vcpus: 1, ram: 1024, disk: 10 };

interface Contents {
  role: string;
  servers: Server[];
  images: Things;
  flavors: Things;
  networks: Things;
  subnets: Things;
  ports: Things;
  volumes: Things;
  floatingips: Things;
  security_groups: Things;
  server_groups: Things;
}

/** The stand-in with a project that holds these things, which is enough to plan against. */
export async function startProject(given: Partial<Contents> = {}) {
  const { role = "member", servers = [], images = [DEBIAN], flavors = [SMALL], networks = [LAN] } = given;
  const { subnets = [], ports = [], volumes = [], floatingips = [], security_groups = [], server_groups = [] } = given;
  const cloud = await startStandIn();
  const { routes } = cloud;
  cloud.token.roles = [{ name: role }];
  routes[`GET ${NOVA}/servers/detail`] = () => ({ body: { servers } });
  for (const server of servers) routes[`GET ${NOVA}/servers/${server.id}`] = () => ({ body: { server } });
  routes[`GET ${NOVA}/flavors/detail`] = () => ({ body: { flavors } });
  routes[`GET ${NOVA}/os-server-groups`] = () => ({ body: { server_groups } });
  routes["GET /volume/v3/p1/volumes/detail"] = () => ({ body: { volumes } });
  for (const volume of volumes) routes[`GET /volume/v3/p1/volumes/${volume.id}`] = () => ({ body: { volume } });
  for (const [kind, things] of Object.entries({ networks, subnets, ports, floatingips, security_groups })) {
    routes[`GET /network/v2.0/${kind.replace("_", "-")}`] = ({ query }) => {
      const filters = ["id", "name", "network_id"].filter((key) => query.has(key));
      return { body: { [kind]: things.filter((thing) => filters.every((key) => thing[key] === query.get(key))) } };
    };
  }
  for (const image of images) routes[`GET /image/v2/images/${image.id}`] = () => ({ body: image });
  // As in Glance, what stands before the first colon is an operator.
  routes["GET /image/v2/images"] = ({ query }) => {
    const [, operator = "eq", name] = /^(?:([^:]*):)?(.*)$/.exec(query.get("name") ?? "") ?? [];
    if (operator !== "eq") return { status: 400, body: `Unable to filter by unknown operator '${operator}'.` };
    return { body: { images: images.filter((image) => !name || image.name === name) } };
  };
  const cluster = createCluster({ drivers: [cloud.connect()], store: memoryStore() });
  onTestFinished(() => cluster.close());
  const plan = (vm: Partial<VmSpec> = {}) =>
    cluster.plan({ name: "shop", vms: [{ name: "web", image: "debian", ...vm }] });
  return { cloud, cluster, plan };
}
