// Reads VMs in a format like KubeVirt's, where memory counts in MiB and disks in GiB without saying so.
import type { Fleet, VmSpec } from "drover";
import { loadFleet } from "drover/yaml";

interface Manifest {
  kind?: string;
  metadata?: { name: string; base?: string; labels?: Record<string, string> };
  spec: {
    running?: boolean;
    domain: {
      cpu: { cores: number };
      memory: { guest: number };
      devices: {
        disks: { name: string; size: number; image?: string }[];
        interfaces: { name: string; bridge: string; vlan?: number }[];
      };
    };
  };
}

function toVm({ kind, metadata, spec }: Manifest): VmSpec {
  if (kind !== "VirtualMachine" || !metadata) throw new Error("Expected a VirtualMachine with metadata.");
  const { cpu, memory, devices } = spec.domain;
  const root = devices.disks.find(({ image }) => image);
  if (!root) throw new Error("One of the disks must have an image.");
  return {
    name: metadata.name,
    tags: Object.entries(metadata.labels ?? {}).map(([label, value]) => `${label}-${value}`),
    state: spec.running === false ? "stopped" : "running",
    cpus: cpu.cores,
    memory: `${memory.guest}MiB`,
    image: root.image,
    rootDisk: `${root.size}GiB`,
    disks: devices.disks.filter((disk) => disk !== root).map(({ name, size }) => ({ name, size: `${size}GiB` })),
    networks: devices.interfaces.map(({ bridge, vlan }) => ({ network: bridge, vlan })),
  };
}

/** Each manifest is merged over its base in its own format, so disks and interfaces merge by name. */
export function loadManifests(name: string, paths: string | URL): Promise<Fleet> {
  return loadFleet<Manifest>(paths, { name, base: ({ metadata }) => metadata?.base, map: toVm });
}
