// Changes the flavor of six servers while half of them stay online. Then it changes it back with one member failing
// its health check, which is reverted, and runs the same call again to finish.
//
//   OS_CLOUD=mycloud npx tsx examples/openstack-resize.ts IMAGE NETWORK SMALL_FLAVOR LARGE_FLAVOR
//   OS_CLOUD=mycloud npx tsx examples/openstack-resize.ts --destroy
import { ApplyError, createCluster, type Fleet, fileStore, formatPlan, type Result } from "drover";
import { openstack } from "drover/openstack";

const [image, network = "", small = "", large = ""] = process.argv.slice(2);
const cluster = createCluster({ drivers: [openstack()], store: fileStore(process.env.DROVER_STORE ?? ".drover") });

function fleet(flavor: string, ailing?: string): Fleet {
  return {
    name: "resize-example",
    groups: [
      {
        name: "web",
        count: 6,
        vm: { image, flavor, networks: [{ network }] },
        rollout: {
          minAvailable: "50%",
          // A real service would have { http: { port: 80, path: "/health" } } here.
          health: async (vm) => !(vm.name === ailing && vm.flavor === flavor),
          onFailure: "revert",
          // The change that goes wrong tries one member first, and is not waited for long.
          ...(ailing && { serial: [1, "100%"], healthTimeout: "15s" }),
        },
      },
    ],
  };
}

function report(title: string, { steps, vms }: Result): void {
  console.log(`${title}: ${steps.map(({ name, outcome }) => `${name} ${outcome}`).join(", ")}`);
  for (const { name, flavor, address } of vms) console.log(`  ${name}  ${flavor}  ${address}`);
}

async function demonstrate(): Promise<void> {
  report("Created", await cluster.apply(fleet(small)));

  const plan = await cluster.plan(fleet(large));
  console.log(formatPlan(plan));
  report("Resized", await cluster.apply(fleet(large), { plan }));

  try {
    await cluster.apply(fleet(small, "web-1"));
  } catch (error) {
    if (!(error instanceof ApplyError)) throw error;
    console.log(error.message);
    report("Failed", error.result);
  }
  report("Finished", await cluster.apply(fleet(small)));
  console.log("The servers are still there. Remove them with --destroy.");
}

try {
  if (image === "--destroy") report("Destroyed", await cluster.destroy("resize-example"));
  else if (large) await demonstrate();
  else {
    console.error("usage: openstack-resize.ts IMAGE NETWORK SMALL_FLAVOR LARGE_FLAVOR | --destroy");
    process.exitCode = 2;
  }
} finally {
  await cluster.close();
}
