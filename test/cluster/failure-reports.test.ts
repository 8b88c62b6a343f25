import { DroverError, rollout } from "drover";
import { virtualClock } from "drover/testing";
import { describe, expect, it } from "vitest";
import { failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

const health = { tcp: { port: 80 } };

describe("the error of an operation", () => {
  it("says that a VM was reverted", async () => {
    const { cluster } = setUp({ healthy: ({ image }) => image !== "broken" });
    const fleet = (image: string) => webFleet({ count: 1, vm: { image }, rollout: { health, onFailure: "revert" } });
    await cluster.apply(fleet("debian"));
    const { message } = await failure(cluster.apply(fleet("broken"), { allowDataLoss: true }));
    expect(message).toContain("web-1 was reverted");
  });

  it("names the group and the members that keep the floor from holding", async () => {
    const { cluster, lab } = setUp();
    const fleet = webFleet({ count: 4, rollout: { minAvailable: 2, health } });
    await cluster.apply(fleet);
    for (const name of ["web-1", "web-2"]) lab.setHealthy(name, false);
    const { code, message } = await failure(cluster.restart(fleet, { keys: ["web-3"] }));
    expect(code).toBe("floor");
    expect(message).toMatch(/The group "web".*that are down \(web-1 and web-2\)/);
  });

  it("says that a rollout was not approved", async () => {
    const { cluster } = setUp();
    const fleet = webFleet({ rollout: { serial: 1, approve: () => false } });
    await cluster.apply(fleet);
    expect((await failure(cluster.restart(fleet))).message).toMatch(/"web".*not approved after batch 1/);
  });

  it("names the item of a plain rollout", async () => {
    const change = () => Promise.reject(new Error("no disk"));
    expect((await failure(rollout([{ name: "mail" }], change, { clock: virtualClock() }))).message).toContain(
      "mail: no disk",
    );
  });

  it("calls a write that outlasts its deadline unknown, and does not send it again", async () => {
    const { cluster, lab, clock, writes } = setUp({}, { timeouts: { write: "10s" } });
    let isSlow = true;
    lab.intercept(async ({ op }, next) => {
      const answer = await next();
      if (op === "converge" && isSlow) await clock.sleep(60_000);
      return answer;
    });
    const { result, cause } = await failure(cluster.apply(vmFleet({ name: "db" })));
    expect(result.steps).toMatchObject([{ outcome: "unknown", error: { code: "timeout" } }]);
    expect(result.vms).toMatchObject([{ name: "db", state: "unknown" }]);
    expect([cause.outcomeUnknown, writes]).toEqual([true, ["converge db"]]);
    isSlow = false;
    await cluster.apply(vmFleet({ name: "db" }));
    expect(lab.truth()).toHaveLength(1);
  });

  it("shows a stranger's name as text", async () => {
    const { cluster, lab } = setUp();
    lab.add({ name: "x\x1b[2J", host: "a", networks: [{ network: "br0", address: "203.0.113.9" }] });
    const fleet = vmFleet({ name: "y", networks: [{ network: "br0", address: "203.0.113.9/24" }] });
    const { message, problems } = await failure(cluster.plan(fleet));
    for (const text of [message, problems[0].message]) expect(text).toContain("x\\u001b[2J");
  });

  it("keeps the lines of a platform's answer, and none of its control characters", () => {
    const { message } = new DroverError("platform", "one\r\n\ttwo\rover\x07\u202e");
    expect(message).toBe("one\n\ttwo\\u000dover\\u0007\\u202e");
  });
});
