import * as z from "zod/mini";

// Only these fields are kept, which leaves behind the user data that Nova shows to administrators.

const text = z.string();
const maybeText = z.nullish(text);
const texts = z._default(z.array(text), () => []);
const properties = z._default(z.record(text, text), () => ({}));
const number = z.number();

export const idSchema = z.object({ id: text });
export const namedSchema = z.object({ id: text, name: maybeText });

const addressSchema = z.object({ "OS-EXT-IPS-MAC:mac_addr": maybeText });

/** A server in a cell that is down has little but its id and the status `UNKNOWN`. */
export const serverSchema = z.object({
  id: text,
  status: text,
  name: maybeText,
  description: maybeText,
  metadata: properties,
  tags: texts,
  flavor: z.optional(
    z.partial(
      z.object({
        ...{ original_name: text, vcpus: number, ram: number, disk: number, ephemeral: number },
        extra_specs: z.record(text, text),
      }),
    ),
  ),
  /** An empty text if it boots from a volume. */
  image: z.nullish(z.union([z.partial(idSchema), text])),
  addresses: z._default(z.record(text, z.array(addressSchema)), () => ({})),
  key_name: maybeText,
  config_drive: z.nullish(z.union([text, z.boolean()])),
  locked: z.optional(z.boolean()),
  host_status: maybeText,
  fault: z.optional(z.object({ message: maybeText })),
  "OS-EXT-STS:vm_state": maybeText,
  "OS-EXT-STS:task_state": maybeText,
  "OS-EXT-STS:power_state": z.nullish(number),
  "OS-EXT-AZ:availability_zone": maybeText,
  "OS-EXT-SRV-ATTR:host": maybeText,
  "OS-SRV-USG:launched_at": maybeText,
  "os-extended-volumes:volumes_attached": z._default(
    z.array(z.object({ id: text, delete_on_termination: z.optional(z.boolean()) })),
    () => [],
  ),
});
export type Server = z.infer<typeof serverSchema>;

export const flavorSchema = z.object({
  id: text,
  name: text,
  vcpus: number,
  ram: number,
  disk: number,
  extra_specs: properties,
  "OS-FLV-EXT-DATA:ephemeral": z.optional(number),
  "OS-FLV-DISABLED:disabled": z.optional(z.boolean()),
});
export type Flavor = z.infer<typeof flavorSchema>;

export const serverGroupSchema = z.object({ id: text, name: text, policy: text, members: texts });
export type ServerGroup = z.infer<typeof serverGroupSchema>;

/** An image's properties stand beside its fields, so unknown ones are kept. */
export const imageSchema = z.looseObject({
  id: text,
  name: maybeText,
  status: text,
  owner: maybeText,
  visibility: maybeText,
  tags: texts,
  min_disk: z._default(number, 0),
  min_ram: z._default(number, 0),
  size: z.nullish(number),
  virtual_size: z.nullish(number),
  created_at: maybeText,
});
export type Image = z.infer<typeof imageSchema>;

export const networkSchema = z.object({
  id: text,
  name: text,
  project_id: maybeText,
  shared: z.optional(z.boolean()),
  mtu: z.nullish(number),
  port_security_enabled: z.optional(z.boolean()),
  "router:external": z.optional(z.boolean()),
});
export type Network = z.infer<typeof networkSchema>;

export const subnetSchema = z.object({
  id: text,
  cidr: text,
  gateway_ip: maybeText,
  dns_nameservers: texts,
  enable_dhcp: z.optional(z.boolean()),
  ipv6_address_mode: maybeText,
});
export type Subnet = z.infer<typeof subnetSchema>;

export const portSchema = z.object({
  id: text,
  name: text,
  description: maybeText,
  network_id: text,
  mac_address: text,
  device_id: text,
  fixed_ips: z.array(z.object({ ip_address: text })),
  security_groups: texts,
  port_security_enabled: z.optional(z.boolean()),
  allowed_address_pairs: z.optional(z.array(z.object({ ip_address: text, mac_address: maybeText }))),
  extra_dhcp_opts: z.optional(z.array(z.object({ opt_name: text, opt_value: text, ip_version: z.optional(number) }))),
  qos_policy_id: maybeText,
  "binding:vnic_type": maybeText,
  created_at: maybeText,
});
export type Port = z.infer<typeof portSchema>;

export const floatingIpSchema = z.object({
  id: text,
  description: maybeText,
  floating_ip_address: text,
  floating_network_id: text,
  fixed_ip_address: maybeText,
  port_id: maybeText,
});
export type FloatingIp = z.infer<typeof floatingIpSchema>;

export const volumeSchema = z.object({
  id: text,
  name: maybeText,
  status: text,
  /** In GiB. */
  size: number,
  volume_type: maybeText,
  metadata: properties,
  attachments: z.array(z.object({ server_id: maybeText, device: maybeText })),
  volume_image_metadata: z.optional(z.object({ image_id: maybeText, hw_tpm_version: maybeText })),
  created_at: maybeText,
});
export type Volume = z.infer<typeof volumeSchema>;

export const volumeSnapshotSchema = z.object({
  id: text,
  name: maybeText,
  status: text,
  volume_id: text,
  /** In GiB. */
  size: number,
  metadata: properties,
  created_at: text,
});
export type VolumeSnapshot = z.infer<typeof volumeSnapshotSchema>;

export const tokenSchema = z.object({
  issued_at: text,
  expires_at: text,
  project: z.optional(idSchema),
  roles: z._default(z.array(z.object({ name: text })), () => []),
  catalog: z._default(
    z.array(
      z.object({
        type: text,
        endpoints: z.array(z.object({ interface: text, url: text, region_id: maybeText, region: maybeText })),
      }),
    ),
    () => [],
  ),
});
export type Catalog = z.infer<typeof tokenSchema>["catalog"];
