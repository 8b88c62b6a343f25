import { type Server, serverSchema } from "../../../src/drivers/openstack/api/wire.js";
import { labelOf, markToMetadata } from "../../../src/drivers/openstack/labels.js";
import type { DesiredVm } from "../../../src/model/desired.js";
import type { Mark } from "../../../src/model/mark.js";

export const UID = "11111111-2222-4333-8444-555555555555";

export const markOf = (changes: Partial<Mark> = {}): Mark => ({
  ...{ fleet: "shop", key: "web", uid: UID, generation: 1, store: "s", image: "debian" },
  ...{ nics: [], disks: [], digests: {}, rules: {} },
  ...changes,
});

export const vmOf = (changes: Partial<DesiredVm> = {}): DesiredVm => ({
  ...{ fleet: "shop", key: "web", name: "web", formerly: [], image: "debian", protect: false },
  ...{ state: "running", placement: {}, driverOptions: {} },
  ...changes,
});

/** A running server with Drover's mark, as Nova lists it. */
export const serverOf = (changes: Partial<Server> = {}, mark = markOf()): Server =>
  serverSchema.parse({
    ...{ id: "s1", name: "web", status: "ACTIVE", image: { id: "i1" } },
    flavor: { original_name: "small", vcpus: 1, ram: 1024, disk: 10 },
    metadata: markToMetadata(mark),
    tags: [labelOf(mark.uid)],
    "OS-EXT-STS:vm_state": "active",
    "OS-EXT-STS:power_state": 1,
    "OS-SRV-USG:launched_at": "2020-01-01T00:00:00",
    ...changes,
  });
