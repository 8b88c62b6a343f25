// Fetches a page from a service that only a bastion can reach.
//
//   npx tsx examples/tunnel.ts bastion wiki.internal:80 [--ssh-config FILE]
//
// `bastion` is anything that `ssh` would take: an alias from ~/.ssh/config, or user@host:port.
import { parseArgs } from "node:util";
import { withTunnel } from "drover/ssh";

const { values, positionals } = parseArgs({ allowPositionals: true, options: { "ssh-config": { type: "string" } } });
const [via, to] = positionals;
if (!via || !to) {
  console.error("Give the bastion, and the service as host:port.");
  process.exit(2);
}

const page = await withTunnel({ via, to, ssh: { configFile: values["ssh-config"] } }, async (tunnel) => {
  tunnel.on("disconnected", ({ error }) => console.error(error.message));
  tunnel.on("reconnected", ({ downtimeMs }) => console.error(`Back after ${downtimeMs} ms.`));

  const response = await fetch(`http://${tunnel.host}:${tunnel.port}/`, { signal: tunnel.signal });
  // Read inside the scope: the tunnel closes as soon as this function returns.
  return `${response.status} ${await response.text()}`;
});

// `fetch` keeps its connection for reuse, and Node exits all the same.
console.log(page);
