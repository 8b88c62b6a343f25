import { expect, it } from "vitest";
import { DroverError } from "../../../src/base/errors.js";
import { thisMachine } from "../../../src/drivers/openstack/config/cloud.js";
import { createConnection } from "../../../src/drivers/openstack/connection.js";
import { type Answer, hastyContext, PASSWORD, startStandIn } from "./stand-in.js";

const CREATE = "POST /network/v2.0/ports";
const made = (port: object) => ({ id: "p", network_id: "n", mac_address: "m", device_id: "", fixed_ips: [], ...port });

async function order(answer: (asked: { name: string }[]) => Answer | undefined, isLost = (_name: string) => false) {
  const cloud = await startStandIn();
  cloud.routes[CREATE] = ({ body }) => {
    const { port, ports } = JSON.parse(body);
    return answer(ports ?? [port]) ?? { body: { port: port && made(port), ports: ports?.map(made).reverse() } };
  };
  const auth = { auth_url: `${cloud.origin}/identity`, username: "ops", password: PASSWORD, project_name: "shop" };
  const { bind, close } = createConnection({ auth }, thisMachine);
  const placing = ["a", "b", "c"].map(async (name) => {
    const beforeWrite = (): void => {
      if (isLost(name)) throw new DroverError("lease-lost", "The lease is lost.");
    };
    const { portOrders, context } = bind({ ...hastyContext(), beforeWrite });
    return (await portOrders.place({ name, description: "" }, context)).name;
  });
  const names = (await Promise.allSettled(placing)).map((one) => (one.status === "fulfilled" ? one.value : "failed"));
  await close();
  return [...names, cloud.count(CREATE)];
}

it("makes the ports of one moment with one request, and gives each caller its own", async () => {
  expect(await order(() => undefined)).toEqual(["a", "b", "c", 1]);
});

it("fails only the port at fault when Neutron refuses the batch", async () => {
  const refuseB = (ports: { name: string }[]) => (ports.some(({ name }) => name === "b") ? { status: 409 } : undefined);
  expect(await order(refuseB)).toEqual(["a", "failed", "c", 4]);
});

it("does not send again a batch that may have taken effect", async () => {
  expect(await order(() => ({ status: 504 }))).toEqual(["failed", "failed", "failed", 1]);
});

it("makes no port for a caller that has lost its lease", async () => {
  expect(
    await order(
      () => undefined,
      (name) => name === "b",
    ),
  ).toEqual(["a", "failed", "c", 2]);
});
