import { type LibvirtOptions, libvirt } from "drover/libvirt";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import type { Found } from "../../../src/drivers/observed.js";
import { context, FakeDaemon, markedDomain, never, refuse } from "./fake-daemon.js";

async function setUp(options: Partial<LibvirtOptions> = {}) {
  const [a, b] = await Promise.all([FakeDaemon.start(), FakeDaemon.start()]);
  const driver = libvirt({ hosts: [a.host("a"), b.host("b")], ...options });
  onTestFinished(() => driver.close());
  const find = async ({ uuid }: { uuid: string }): Promise<Found[]> =>
    (await driver.lookup([{ uid: uuid, id: uuid }], context)).found;
  return { a, b, driver, find };
}

describe("addresses", () => {
  const MAC = "52:54:00:00:00:01";
  const devices = `<interface type='bridge'><mac address='${MAC}'/><source bridge='br0'/></interface>
    <channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0' state='connected'/></channel>`;
  const link = (name: string, mac: string, ...addresses: string[]) => ({
    name,
    mac,
    addresses: addresses.map((address) => ({ family: 0, address, prefix: 24 })),
  });

  test("an agent that fails, then shows only noise, then the lease gives the lease alone", async () => {
    const { a, find } = await setUp();
    const domain = markedDomain({ devices });
    a.domains = [domain];
    const expectSoon = (addresses: string[], addressHint?: unknown) =>
      vi.waitFor(async () => {
        const [found] = await find(domain);
        expect([found?.nics[0]?.addresses, found?.addressHint]).toEqual([addresses, addressHint]);
      }, 30_000);

    a.handlers.addresses = () => refuse(86, "Guest agent is not responding");
    await expectSoon([], expect.stringContaining("does not answer (Guest agent is not responding)"));
    const noise = [
      link("lo", "00:00:00:00:00:00", "127.0.0.1", "::1"),
      link("docker0", "02:42:00:00:00:01", "172.17.0.1"),
    ];
    a.handlers.addresses = () => [...noise, link("eth0", MAC, "fe80::1", "169.254.0.9")];
    await expectSoon([], expect.stringContaining("shows only lo 127.0.0.1 ::1, docker0 172.17.0.1, eth0 fe80::1"));
    a.handlers.addresses = () => [...noise, link("eth0", MAC.toUpperCase(), "fe80::1", "2001:db8::7", "192.0.2.7")];
    await expectSoon(["192.0.2.7", "2001:db8::7"]);
  });

  test("agents that never answer hold up no observation, and are not asked twice at once", async () => {
    const { a, driver } = await setUp();
    a.domains = Array.from({ length: 4 }, () => markedDomain({ devices }));
    a.handlers.addresses = never;
    for (let look = 0; look < 3; look++) {
      expect(await driver.observe(context)).toMatchObject({ silent: [], found: { length: 4 } });
    }
    await vi.waitFor(() => expect(a.calls.filter((name) => name === "addresses")).toHaveLength(4), 30_000);
  });
});

describe("a domain on two hosts", () => {
  const PAUSED = { state: 3, reason: 2 };
  test.each([
    ["the target starts", {}, { state: 3, reason: 11, isTransient: true }, ["a running busy"]],
    ["memory is copied", {}, { ...PAUSED, isTransient: true }, ["a running busy"]],
    ["it switches over", PAUSED, { ...PAUSED, isTransient: true }, ["a running busy"]],
    ["the source is not yet told", PAUSED, {}, ["b running busy"]],
    ["the source stays defined", { state: 5, reason: 4 }, {}, ["a stopped settled away", "b running settled"]],
    ["both run", {}, {}, ["a running settled", "b running settled"]],
  ])("is reported rightly while %s", async (_, source, target, expected) => {
    const { a, b, driver } = await setUp();
    const domain = markedDomain();
    [a.domains, b.domains] = [[{ ...domain, ...source }], [{ ...domain, ...target }]];
    const { found } = await driver.observe(context);
    expect(found.map((it) => `${it.host} ${it.state} ${it.phase}${it.migratedAway ? " away" : ""}`)).toEqual(expected);
  });

  test("is not taken for absent when it moves between the reads of its two hosts", async () => {
    const { a, b, find } = await setUp();
    const domain = markedDomain();
    const { domainStats } = b.handlers;
    b.handlers.domainStats = (...args) => {
      const before = domainStats!(...args);
      b.domains = [domain];
      return before;
    };
    expect(await find(domain)).toMatchObject([{ host: "b" }]);
    expect(a.calls).toContain("domainStats");
  });

  test("is never started where it is stale", async () => {
    const { a, b, driver, find } = await setUp();
    const domain = markedDomain({ state: 5 });
    a.domains = [domain];
    const [stopped] = await find(domain);
    b.domains = [{ ...domain, state: 1 }];
    await expect(driver.power(stopped!, "running", context)).rejects.toThrow(/has moved to b/);
    expect(a.calls).not.toContain("start");
  });
});

describe("connections", () => {
  test("a frozen daemon is silent, is not waited for again, and is used once it is back", async () => {
    const { a, b, driver } = await setUp({ timeout: "1s" });
    const domain = markedDomain();
    a.domains = [domain];
    await driver.observe(context);
    b.isFrozen = true;
    const { hosts, silent } = await driver.observe(context);
    expect([hosts.map(({ name }) => name), silent]).toEqual([
      ["a"],
      [{ host: "b", reason: expect.stringContaining("silent for 1s") }],
    ]);

    // A look that waited would have failed anew, and for another reason.
    b.isFrozen = false;
    b.handlers.authList = never;
    const refs = [{ uid: domain.uuid, id: domain.uuid }];
    expect(await driver.lookup(refs, context)).toMatchObject({ found: [{ host: "a" }], silent });
    b.handlers.authList = () => [0];
    expect((await driver.observe(context)).silent).toEqual([]);
  });

  test("slow writes hold up no read, outlast the timeout while pings are answered, and end when aborted", async () => {
    const { a, driver } = await setUp({ timeout: "1s" });
    a.domains = Array.from({ length: 6 }, () => markedDomain({ state: 5 }));
    a.handlers.start = never;
    const controller = new AbortController();
    const { found } = await driver.observe(context);
    const starts = Promise.allSettled(
      found.map((have) => driver.power(have, "running", { ...context, signal: controller.signal })),
    );
    await vi.waitFor(() => expect(a.calls.filter((name) => name === "start")).toHaveLength(6), 30_000);
    await context.clock.sleep(1500);
    expect((await driver.observe(context)).silent).toEqual([]);
    controller.abort();
    expect(await starts).toMatchObject(found.map(() => ({ reason: { code: "aborted" } })));
  });

  test("close ends every connection, and a later call opens one again", async () => {
    const { a, driver } = await setUp();
    await driver.observe(context);
    await driver.close();
    await vi.waitFor(() => expect(a.sockets.size).toBe(0), 30_000);
    expect((await driver.observe(context)).hosts).toHaveLength(2);
  });

  test("polkit is answered, and SASL is refused with the remedy", async () => {
    const { a, b, driver } = await setUp();
    a.handlers.authList = () => [2];
    a.handlers.authPolkit = () => 1;
    await driver.observe(context);
    expect(a.calls.slice(0, 3)).toEqual(["authList", "authPolkit", "open"]);
    await driver.close();
    b.handlers.authList = () => [1];
    await expect(driver.observe(context)).rejects.toMatchObject({ code: "auth-failed", host: "b" });
  });

  test("a socket that is not there makes a silent host", async () => {
    const { a } = await setUp();
    const driver = libvirt({ hosts: [`qemu:///system?socket=${a.path}-missing`] });
    expect((await driver.observe(context)).silent).toEqual([
      { host: "localhost", reason: expect.stringContaining("ENOENT") },
    ]);
  });
});
