import { inspect } from "node:util";
import { describe, expect, it } from "vitest";
import type { Found } from "../../../src/drivers/observed.js";
import { apiError } from "../../../src/drivers/openstack/api/errors.js";
import { createAuthority } from "../../lab/certificates.js";
import { inProcess } from "../../ssh/support/in-process.js";
import { useKit } from "../../ssh/support/kit.js";
import { markOf, serverOf, UID, vmOf } from "./samples.js";
import { type Answer, hastyContext, NOVA, PASSWORD, startStandIn } from "./stand-in.js";

const LISTING = `GET ${NOVA}/servers/detail`;
const MARKING = `POST ${NOVA}/servers/s1/metadata`;

const inTurn =
  (...answers: Answer[]) =>
  (): Answer =>
    (answers.length > 1 ? answers.shift() : answers[0]) ?? {};

async function withServer(server = serverOf()) {
  const cloud = await startStandIn();
  cloud.routes[LISTING] = () => ({ body: { servers: [server] } });
  cloud.routes[`GET ${NOVA}/servers/s1`] = () => ({ body: { server } });
  const [driver, context] = [cloud.connect(), hastyContext()];
  const have = (await driver.observe(context)).found[0] as Found;
  return { cloud, driver, context, have };
}

describe("TLS", () => {
  it("trusts a private authority only when it is given, and sends no password otherwise", async () => {
    const authority = createAuthority();
    const cloud = await startStandIn(authority.issue());
    await expect(cloud.connect().observe(hastyContext())).rejects.toMatchObject({ code: "tls" });
    await expect(cloud.connect({ ca: createAuthority().ca }).observe(hastyContext())).rejects.toMatchObject({
      code: "tls",
    });
    expect(cloud.seen).toEqual([]);
    expect(await cloud.connect({ ca: authority.ca }).observe(hastyContext())).toEqual({
      hosts: [],
      found: [],
      silent: [],
    });
  });
});

describe("via", () => {
  const kit = useKit(inProcess);

  it("dials the APIs from the bastion", async () => {
    const cloud = await startStandIn();
    const { via, ssh, server } = await kit.bastion();
    expect((await cloud.connect({ via, ssh }).observe(hastyContext())).silent).toEqual([]);
    expect(JSON.stringify(server.forwards)).toContain(new URL(cloud.origin).port);
  });
});

describe("the login", () => {
  it("is shared by calls, renewed at half its life whatever the cloud's clock says, and made again after close", async () => {
    const cloud = await startStandIn();
    const [driver, context] = [cloud.connect(), hastyContext()];
    await Promise.all([driver.observe(context), driver.observe(context)]);
    context.advance(29 * 60_000);
    await driver.observe(context);
    expect(cloud.logins()).toBe(1);
    context.advance(2 * 60_000);
    await driver.observe(context);
    expect(cloud.seen.at(-1)?.headers["x-auth-token"]).toBe("token-2");
    await driver.close();
    await driver.observe(context);
    expect(cloud.logins()).toBe(3);
  });

  it("is repeated once for a token that is turned away, and then fails", async () => {
    const cloud = await startStandIn();
    cloud.routes[LISTING] = () => ({ status: 401, body: { error: { message: "Needs authentication" } } });
    await expect(cloud.connect().observe(hastyContext())).rejects.toMatchObject({ code: "auth-failed" });
    expect([cloud.logins(), cloud.count(LISTING)]).toEqual([2, 2]);
  });

  it("refuses a token without a project, which would show an empty cloud", async () => {
    const cloud = await startStandIn();
    cloud.token.project = undefined;
    await expect(cloud.connect().observe(hastyContext())).rejects.toMatchObject({ code: "auth-failed" });
  });

  it("keeps the password out of an error that repeats it", async () => {
    const cloud = await startStandIn();
    cloud.routes["POST /identity/v3/auth/tokens"] = ({ body }) => ({ status: 400, body: { error: { message: body } } });
    const error = await cloud
      .connect()
      .observe(hastyContext())
      .catch((thrown: unknown) => thrown);
    expect(inspect(error)).toContain("Keystone answered");
    expect(inspect(error)).not.toContain(PASSWORD);
  });
});

describe("the catalog", () => {
  it("never guesses among regions, and uses the chosen region and interface", async () => {
    const cloud = await startStandIn();
    for (const { endpoints } of cloud.token.catalog) {
      const path = endpoints[0]?.url.replace(cloud.origin, "") ?? "";
      endpoints.splice(
        0,
        1,
        cloud.endpoint("/no"),
        cloud.endpoint("/no", "two"),
        cloud.endpoint(path, "two", "internal"),
      );
    }
    await expect(cloud.connect().observe(hastyContext())).rejects.toThrow("has the regions one, two");
    await expect(cloud.connect({ region: "twoo" }).observe(hastyContext())).rejects.toThrow('Did you mean "two"?');
    const { silent } = await cloud.connect({ region: "two", interface: "internal" }).observe(hastyContext());
    expect(silent).toEqual([]);
    expect(cloud.seen.filter(({ line }) => line.includes("/no"))).toEqual([]);
  });

  it.each([
    ["2.79", "compute 2.79"],
    ["2.100", "compute 2.93"],
  ])("meets a Nova that goes up to %s at %s", async (version, header) => {
    const cloud = await startStandIn();
    cloud.routes[`GET ${NOVA}/`] = () => ({ body: { version: { min_version: "2.1", version } } });
    await cloud.connect().observe(hastyContext());
    expect(cloud.seen.find(({ line }) => line === LISTING)?.headers["openstack-api-version"]).toBe(header);
  });

  it("finds the version of a compute URL that ends in the project, and names a Nova that is too old", async () => {
    const cloud = await startStandIn();
    cloud.token.catalog[0] = { type: "compute", endpoints: [cloud.endpoint(`${NOVA}/p1`)] };
    cloud.routes[`GET ${NOVA}/`] = () => ({ body: { version: { min_version: "2.1", version: "2.9" } } });
    await expect(cloud.connect().observe(hastyContext())).rejects.toThrow("offers microversions 2.1 to 2.9");
  });

  it("refuses disks on a cloud without Cinder, with every other fault", async () => {
    const cloud = await startStandIn();
    cloud.token.catalog.pop();
    cloud.routes[`GET ${NOVA}/flavors/detail`] = () => ({ body: { flavors: [] } });
    cloud.routes["GET /image/v2/images"] = () => ({ body: { images: [] } });
    const [driver, context] = [cloud.connect(), hastyContext()];
    const vm = vmOf({ flavor: "small", networks: [], disks: [{ name: "data", sizeMiB: 1024, keep: false }] });
    const answer = await driver.resolve({ vm, have: undefined, inventory: await driver.observe(context) }, context);
    expect(answer).toMatchObject({ refused: [{ path: "disks" }, { path: "flavor" }, { path: "image" }] });
  });
});

describe("a rate limit", () => {
  it("is waited out for as long as Retry-After says, in seconds or as a date, and the lease is checked again", async () => {
    const { cloud, driver, context, have } = await withServer();
    const later = (when: string): Answer => ({ status: 429, headers: { "retry-after": when } });
    cloud.routes[MARKING] = inTurn(later("7"), later(new Date(20_000).toUTCString()), {});
    const { mark } = await driver.writeMark(have, markOf({ generation: 2 }), context);
    expect([mark?.generation, context.pauses, context.writes]).toEqual([2, [7000, 13_000], 3]);
  });

  it.each([
    ["does not end", {}],
    ["is to last for a day", { "retry-after": "86400" }],
  ])("that %s is an error that may be retried", async (_, headers) => {
    const { cloud, driver, context, have } = await withServer();
    cloud.routes[MARKING] = () => ({ status: 429, headers, body: "<h1>Slow down</h1>" });
    const writing = driver.writeMark(have, markOf({ generation: 2 }), context);
    await expect(writing).rejects.toMatchObject({ code: "busy", retryable: true, outcomeUnknown: false });
    await expect(writing).rejects.toThrow("429: Slow down.");
  });
});

describe("a failing service", () => {
  it("has a read repeated, but never a write", async () => {
    const { cloud, driver, context, have } = await withServer();
    cloud.routes[`GET ${NOVA}/servers/s1`] = inTurn({ status: 503 }, { body: { server: serverOf() } });
    cloud.routes[MARKING] = () => ({ status: 504 });
    await expect(driver.writeMark(have, markOf({ generation: 2 }), context)).rejects.toMatchObject({
      outcomeUnknown: true,
    });
    expect(cloud.count(MARKING)).toBe(1);
  });

  it("is a silence and not an empty cloud", async () => {
    const { cloud, driver, context } = await withServer();
    cloud.stop();
    expect(await driver.observe(context)).toMatchObject({ found: [], silent: [{ host: null }] });
    expect(await driver.lookup([{ uid: UID }], context)).toMatchObject({ found: [], silent: [{ host: null }] });
  });

  it("is a protocol error if a page stands in for the listing", async () => {
    const cloud = await startStandIn();
    cloud.routes[LISTING] = () => ({ body: "<html>Please log in</html>" });
    await expect(cloud.connect().observe(hastyContext())).rejects.toMatchObject({ code: "protocol" });
  });

  it("that is Cinder hides only the servers with volumes", async () => {
    const { cloud, driver, context } = await withServer();
    const withDisk = serverOf({ id: "s2", "os-extended-volumes:volumes_attached": [{ id: "v1" }] });
    cloud.routes[LISTING] = () => ({ body: { servers: [serverOf(), withDisk] } });
    cloud.routes["GET /volume/v3/p1/volumes/detail"] = () => ({ status: 503 });
    expect(await driver.observe(context)).toMatchObject({ found: [{ id: "s1" }], silent: [{ host: null }] });
  });

  it("that is one of Nova's cells leaves its servers unknown, not absent", async () => {
    const { cloud, driver, context } = await withServer();
    const stub = { id: "s1", status: "UNKNOWN" };
    cloud.routes[LISTING] = ({ query }) => ({ body: { servers: query.size === 0 ? [stub] : [] } });
    cloud.routes[`GET ${NOVA}/servers/s1`] = () => ({ body: { server: stub } });
    const unknown = { found: [], silent: [{ host: null }] };
    expect(await driver.observe(context)).toMatchObject(unknown);
    expect(await driver.lookup([{ uid: UID, id: "s1" }], context)).toMatchObject(unknown);
    expect(await driver.lookup([{ uid: UID }], context)).toMatchObject(unknown);
  });
});

it.each([
  ["compute", 403, { forbidden: { message: "Kontingent überschritten für cores: Angefordert 8" } }, "no-capacity"],
  [
    "compute",
    403,
    { forbidden: { message: "Richtlinie lässt os_compute_api:servers:create nicht zu" } },
    "permission-denied",
  ],
  ["compute", 409, { conflictingRequest: { message: "Nicht möglich im task_state resize_prep" } }, "busy"],
  ["network", 409, { NeutronError: { type: "OverQuota", message: "Kontingent überschritten" } }, "no-capacity"],
  ["network", 409, { NeutronError: { type: "IpAddressGenerationFailure", message: "Keine mehr" } }, "no-capacity"],
  ["network", 409, { NeutronError: { type: "PortInUse", message: "The port quota-service is in use" } }, "conflict"],
  ["volume", 413, { overLimit: { message: "Zu viele" } }, "no-capacity"],
] as const)("reads %s's %i in any language: %j", (service, status, body, code) => {
  const attempt = { service, method: "POST", path: "/", writes: true, secrets: [] };
  expect(apiError(attempt, { status, reason: "", headers: {}, body: JSON.stringify(body) }).code).toBe(code);
});

describe("a listing", () => {
  const page = (id: string, next?: string): Answer => ({
    body: {
      servers: [serverOf({ id })],
      servers_links: next && [{ rel: "next", href: `http://nova.invalid/v2.1/servers/detail?marker=${next}` }],
    },
  });

  it("follows only the query of a link, and starts again if the marker is deleted under it", async () => {
    const cloud = await startStandIn();
    cloud.routes[LISTING] = inTurn(page("a", "a"), { status: 400 }, page("b", "b"), page("c"));
    const { found } = await cloud.connect().observe(hastyContext());
    expect(found.map(({ id }) => id)).toEqual(["b", "c"]);
    const markers = cloud.seen.filter(({ line }) => line === LISTING).map(({ query }) => query.get("marker"));
    expect(markers).toEqual([null, "a", null, "b"]);
  });

  it("ends if its links lead in a circle", async () => {
    const cloud = await startStandIn();
    cloud.routes[LISTING] = () => page("a", "a");
    await expect(cloud.connect().observe(hastyContext())).rejects.toMatchObject({ code: "protocol" });
  });

  it("does not keep the user data that an administrator is shown", async () => {
    const { have } = await withServer(Object.assign(serverOf(), { "OS-EXT-SRV-ATTR:user_data": "c2VjcmV0" }));
    expect(JSON.stringify(have)).not.toContain("c2VjcmV0");
  });
});

it("forces a deletion on a cloud that only soft-deletes", async () => {
  const { cloud, driver, context, have } = await withServer();
  const show = (status?: string): Answer => {
    const server = status && serverOf({ status });
    cloud.routes[LISTING] = () => ({ body: { servers: [] } });
    cloud.routes[`GET ${NOVA}/servers/s1`] = () => (server ? { body: { server } } : { status: 404 });
    return {};
  };
  cloud.routes[`DELETE ${NOVA}/servers/s1`] = () => show("SOFT_DELETED");
  cloud.routes[`POST ${NOVA}/servers/s1/action`] = () => show();
  cloud.routes[`GET ${NOVA}/os-server-groups`] = () => ({ body: { server_groups: [] } });
  await driver.remove(have, [], context);
  expect(cloud.seen.filter(({ line }) => line.endsWith("/action")).map(({ body }) => body)).toEqual([
    '{"forceDelete":null}',
  ]);
});
