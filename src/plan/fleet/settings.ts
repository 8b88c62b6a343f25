import { canonicalJson, type Json } from "../../base/json.js";
import type { Change } from "../../model/change.js";
import type { DesiredNic } from "../../model/desired.js";
import { plainKeys, sha256 } from "./digests.js";
import type { Recipe } from "./recipe.js";

type Settings = Record<string, Json>;

/** As JSON would save it, without what is undefined. */
const saved = (settings: object): Settings => JSON.parse(JSON.stringify(settings));

/** The same in every plan of this key, so that a later plan can be held to it. A new VM has no uid to salt with. */
function conceal({ vm }: Recipe, secret: unknown): string | undefined {
  if (secret === undefined) return undefined;
  return `digest ${sha256(canonicalJson([vm.fleet, vm.key, secret])).slice(0, 32)}`;
}

function addressingOf({ vm: { networks = [] }, pools }: Recipe): object {
  const nics = networks.map(({ network, address, pool, ...rest }, index) => [
    `networks[${index}]`,
    { ...rest, pool: address && pool },
  ]);
  const named = networks.flatMap(({ pool, ipv6 }) => [pool ?? [], ipv6?.pool ?? []].flat());
  const subnets = named.map((name) => {
    const { prefixLength, gateway, dns } = pools.get(name) ?? {};
    return [`pools.${name}`, { prefixLength, gateway, dns }];
  });
  return Object.fromEntries([...nics, ...subnets]);
}

export const describeAddress = ({ address, pool }: DesiredNic): string =>
  address ?? (pool === undefined ? "dhcp" : `pool ${pool}`);

/** All that a create or an adoption sets, apart from what its `changes` say. */
export function allSettings(recipe: Recipe): Settings {
  const { vm, have, driverType } = recipe;
  const { driver, storage, clone, cpuModel, firmware, autostart, tags, description, cloudInit, placement } = vm;
  const { host, ...rules } = placement;
  const disks = vm.disks?.map(({ name, keep, storage }) => [`disks.${name}`, { keep, storage }]);
  return saved({
    ...(have && { id: have.id, image: vm.image, addressing: vm.networks?.map(describeAddress) }),
    ...{ driver, storage, clone, cpuModel, firmware, autostart, tags, description },
    protect: vm.protect || undefined,
    failover: vm.failover || undefined,
    "placement.host": host,
    placement: Object.keys(rules).length > 0 ? rules : undefined,
    ...Object.fromEntries(disks ?? []),
    ...addressingOf(recipe),
    cloudInit: cloudInit && {
      ...cloudInit,
      sshKeys: cloudInit.sshKeys && plainKeys(cloudInit.sshKeys),
      userData: conceal(recipe, cloudInit.userData),
    },
    driverOptions: conceal(recipe, vm.driverOptions[driverType]),
  });
}

/** The new values that the `changes` of an update stand for and do not spell out. */
export function changedSettings(recipe: Recipe, changes: readonly Change[], replaces: boolean): Settings {
  const { networks, clone = null } = recipe.vm;
  const has = (field: string): boolean => changes.some((change) => change.field === field);
  const isHidden = (field: string): boolean =>
    /^(cloudInit$|driverOptions$|storage$|disks\.)/.test(field) && has(field);
  return saved({
    ...Object.fromEntries(Object.entries(allSettings(recipe)).filter(([field]) => isHidden(field))),
    ...(has("addressing") && { addressing: networks?.map(describeAddress), ...addressingOf(recipe) }),
    ...(replaces && { clone }),
  });
}
