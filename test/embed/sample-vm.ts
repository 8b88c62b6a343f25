import type { Vm } from "drover";

export const vm = (name: string, fields: Partial<Vm> = {}): Vm => ({
  key: name,
  name,
  id: `id-${name}`,
  fleet: "shop",
  group: null,
  driver: "libvirt",
  host: "hv1",
  state: "running",
  cpus: 2,
  memoryMiB: 2048,
  image: "debian",
  flavor: null,
  address: null,
  addresses: [],
  macs: [],
  disks: [],
  tags: [],
  ...fields,
});
