import * as z from "zod/mini";
import type { FoundHost } from "../../observed.js";
import type { Api } from "../api/api.js";
import { tolerate } from "../api/errors.js";

const serviceSchema = z.object({
  id: z.string(),
  host: z.string(),
  zone: z.string(),
  state: z.string(),
  status: z.string(),
});

const HYPERVISORS = {
  service: "compute",
  path: "/os-hypervisors/detail",
  key: "hypervisors",
  schema: z.object({
    vcpus: z.nullish(z.number()),
    memory_mb: z.nullish(z.number()),
    service: z.object({ host: z.string() }),
  }),
  // Later versions leave the sizes out.
  version: "2.53",
} as const;

/** Each host's compute service, or `undefined` for a user who may not see them. */
export async function listServices(api: Api): Promise<z.infer<typeof serviceSchema>[] | undefined> {
  const path = "/os-services?binary=nova-compute";
  // At this version, the services of a cell that is down are left out instead of being listed in part.
  const reply = await tolerate([403, 404], api.send("compute", "GET", path, undefined, { version: "2.53" }));
  return reply?.read("services", z.array(serviceSchema));
}

/** The compute hosts, or none for a user who may not see them. */
export async function listHosts(api: Api): Promise<FoundHost[]> {
  const services = await listServices(api);
  if (!services) return [];
  const hypervisors = (await tolerate([403], api.list(HYPERVISORS))) ?? [];
  return services.flatMap(({ host, zone, state, status }): FoundHost[] => {
    const hypervisor = hypervisors.find(({ service }) => service.host === host);
    if (!hypervisor) return [];
    // Not a silence: Nova still knows which servers are there.
    const fault = state !== "up" ? "down" : status !== "enabled" ? "disabled" : undefined;
    const size = { cpus: hypervisor.vcpus ?? 0, memoryMiB: hypervisor.memory_mb ?? 0, diskMiB: null };
    const trouble = fault && { closed: `its compute service is ${fault}`, down: fault === "down" };
    return [{ name: host, labels: { zone }, ...size, ...trouble }];
  });
}
