import { DroverError } from "../../../base/errors.js";
import { printable, suggest } from "../../../base/text.js";
import type { CloudConfig, Service } from "../config/cloud.js";
import type { Catalog } from "./wire.js";

const TYPES: Record<Service, string[]> = {
  compute: ["compute"],
  network: ["network"],
  image: ["image"],
  volume: ["block-storage", "volumev3"],
};

// The catalog may or may not include these.
const VERSION_PATHS: Partial<Record<Service, string>> = { network: "/v2.0", image: "/v2" };

type Endpoint = Catalog[number]["endpoints"][number];
const regionOf = (endpoint: Endpoint): string => endpoint.region_id ?? endpoint.region ?? "";

function listEndpoints(catalog: Catalog, service: Service, config: CloudConfig): Endpoint[] {
  return TYPES[service]
    .flatMap((type) => catalog.filter((entry) => entry.type === type))
    .flatMap(({ endpoints }) => endpoints.filter((endpoint) => endpoint.interface === config.interface));
}

/** The region is never guessed: the wrong one would look like an empty cloud. */
function chooseRegion(catalog: Catalog, config: CloudConfig): string | undefined {
  if (config.overrides.compute) return config.region;
  const regions = [...new Set(listEndpoints(catalog, "compute", config).map(regionOf))];
  const { region = regions.length === 1 ? regions[0] : undefined } = config;
  if (region !== undefined && regions.includes(region)) return region;
  const fault =
    regions.length === 0
      ? `The catalog has no ${config.interface} compute endpoint. Check the option interface.`
      : region === undefined
        ? `The cloud has the regions ${regions.join(", ")}. Choose one with region or region_name.`
        : `The cloud has no region "${region}". ${suggest(region, regions)}`;
  throw new DroverError("invalid-input", printable(fault));
}

/** The base URL of each service that the cloud has. */
export function chooseEndpoints(catalog: Catalog, config: CloudConfig): Partial<Record<Service, string>> {
  const region = chooseRegion(catalog, config);
  const locate = (service: Service): string | undefined => {
    const listed = listEndpoints(catalog, service, config).find((one) => !region || regionOf(one) === region);
    const url = (config.overrides[service] ?? listed?.url)?.replace(/\/+$/, "");
    const version = VERSION_PATHS[service] ?? "";
    return url === undefined || url.endsWith(version) ? url : url + version;
  };
  return { compute: locate("compute"), network: locate("network"), image: locate("image"), volume: locate("volume") };
}
