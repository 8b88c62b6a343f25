import { DroverError, type GroupRollout, rollout } from "drover";
import { describe, expect, it } from "vitest";
import { failure, setUp, vmFleet, webFleet } from "../support/cluster.js";

const gated = (health: GroupRollout["health"], userData?: string) =>
  webFleet({ count: 1, vm: { cloudInit: { userData } }, rollout: { health } });

describe("status", () => {
  it("gives each VM's health, with the reason", async () => {
    let isDown = false;
    const { cluster, lab } = setUp({
      exec: ({ name }) => (isDown && name === "web-2" ? { exitCode: 2, stdout: "no response\n" } : {}),
    });
    const web = webFleet({ count: 4, rollout: { health: { exec: { command: ["pg_isready"] } } } });
    const fleet = { ...vmFleet({ name: "db" }), ...web };
    await cluster.apply(fleet);
    isDown = true;
    lab.setState("web-3", "stopped");
    lab.move("web-4", "c");
    for (const name of ["db", "web-1", "web-2", "web-3"]) lab.move(name, "a");
    lab.setReachable("c", false);
    expect((await cluster.status(fleet)).map(({ key, healthy, reason }) => [key, healthy, reason])).toEqual([
      ["db", null, null],
      ["web-1", true, null],
      ["web-2", false, "The probe pg_isready ended with 2: no response."],
      ["web-3", false, "It is not running (stopped)."],
      ["web-4", false, expect.stringContaining("c does not answer")],
    ]);
    expect((await cluster.status("shop"))[1]).toMatchObject({
      healthy: null,
      reason: expect.stringContaining("declaration"),
    });
  });

  it("ends even if a health function does not", async () => {
    const { cluster } = setUp();
    await cluster.apply(gated(undefined));
    const [{ healthy, reason }] = await cluster.status(gated(() => new Promise(() => {})));
    expect([healthy, reason]).toEqual([false, expect.stringContaining("Timed out")]);
  });
});

describe("exec", () => {
  it("hands over the arguments and the input as they are, and gives the output and the status", async () => {
    const { cluster, writes } = setUp({
      exec: (_, { command, input }) => ({ exitCode: 3, stdout: JSON.stringify(command), stderr: input }),
    });
    await cluster.apply(vmFleet({ name: "db" }));
    writes.length = 0;
    const command = ["echo", "$(reboot); 'x'", ""];
    const result = await cluster.exec("shop", "db", command, { input: "in" });
    expect([result, writes]).toEqual([{ exitCode: 3, stdout: JSON.stringify(command), stderr: "in" }, []]);
  });

  it.each(["hangs", "loses its reply"])("is not repeated if it %s", async (fault) => {
    let runs = 0;
    const { cluster } = setUp({
      async exec() {
        runs++;
        if (fault === "hangs") await new Promise(() => {});
        throw new DroverError("unreachable", "The host went away.", { retryable: true, outcomeUnknown: true });
      },
    });
    await cluster.apply(vmFleet({ name: "db" }));
    const error = await failure(cluster.exec("shop", "db", ["migrate", "hunter2"], { timeout: "10s" }));
    expect([runs, error.outcomeUnknown, error.message.includes("hunter2")]).toEqual([1, true, false]);
  });

  it("says why it cannot run", async () => {
    const { cluster, lab } = setUp();
    await cluster.apply(vmFleet({ name: "db" }, { name: "idle", state: "stopped" }));
    lab.setAgent("db", false);
    const why = async (key: string, command: unknown = ["true"], options = {}) =>
      (await failure(cluster.exec("shop", key, command as string[], options))).message;
    expect(await why("db")).toMatch(/Nothing was run in db.*agent/);
    expect(await why("idle")).toContain("not running");
    expect(await why("dv")).toContain('Did you mean "db"?');
    expect(await why("db", "uname -a")).toContain("a program and its arguments");
    expect(await why("db", ["true"], { ssh: { usr: "x" } })).toContain('Did you mean "user"?');
  });
});

describe("the cloudInit probe", () => {
  const saying = (...texts: string[]) =>
    setUp({ exec: () => ({ exitCode: 2, stdout: texts.length > 1 ? texts.shift() : texts[0] }) });

  it("waits until cloud-init is done, warnings or not", async () => {
    const { cluster, clock } = saying(
      "status: not started\n",
      "status: running\n",
      "status: done\nextended_status: degraded done\n",
    );
    const began = clock.now();
    await cluster.apply(gated({ cloudInit: true }));
    expect(clock.now() - began).toBeGreaterThanOrEqual(2000);
  });

  it.each([
    "status: error\nboot_status_code: enabled-by-generator\ndetail:\n('scripts-user', RuntimeError('1 failed'))\n",
    "status: error\ndetail: DataSourceNoCloud\nerrors:\n\t- ('scripts-user', RuntimeError('1 failed'))\nrecoverable_errors: {}\n",
  ])("fails the gate at once with cloud-init's error", async (text) => {
    const { cluster, clock } = saying(text);
    const began = clock.now();
    const { message } = await failure(cluster.apply(gated({ cloudInit: true })));
    expect(message).toMatch(/cloud-init failed: (- )?\('scripts-user', RuntimeError\('1 failed'\)\)\n/);
    expect(clock.now() - began).toBeLessThan(10_000);
  });

  it("tells a guest that switched cloud-init off from one where it found nothing to do", async () => {
    await saying("status: disabled\nboot_status_code: disabled-by-marker-file\n").cluster.apply(
      gated({ cloudInit: true }),
    );
    const { cluster } = saying("status: disabled\nboot_status_code: disabled-by-generator\n");
    expect((await failure(cluster.apply(gated({ cloudInit: true })))).message).toContain("disabled");
  });
});

describe("a list of probes", () => {
  it("is asked in order, and all of it must pass", async () => {
    const asked: string[] = [];
    const { cluster } = setUp({
      exec(_, { command: [program] }) {
        asked.push(program);
        return { exitCode: Number(asked.length === 2), stdout: "status: done\n" };
      },
    });
    await cluster.apply(gated([{ cloudInit: true }, { tcp: { port: 22 } }, { exec: { command: ["ready"] } }]));
    expect(asked).toEqual(["cloud-init", "ready", "cloud-init", "ready"]);
  });

  it.each([
    [[], "must not be empty"],
    [{ cloudInit: true, tcp: { port: 22 } }, "give a list"],
    [[{ exec: { command: [] } }], "health[0].exec.command"],
    [{ cloudInit: true, via: "bastion" }, "ProxyJump"],
    [{ cloudInit: true, ssh: { hostKey: "x" } }, "fingerprint"],
  ])("is refused at plan time if it is %j", async (health, text) => {
    expect((await failure(setUp().cluster.plan(gated(health as never)))).message).toContain(text);
  });

  it("is not for a plain rollout", async () => {
    const error = await failure(rollout(["192.0.2.1"], () => {}, { health: { cloudInit: true } as never }));
    expect(error.code).toBe("invalid-input");
  });
});

describe("the boot log", () => {
  const userData =
    "#cloud-config\nchpasswd:\n  list: |\n    root:swordfish\npackages: [postgresql]\nruncmd:\n  - join Zx81-qq7\n";
  const noise = Array.from({ length: 50 }, (_, line) => `line ${line}\r\n`).join("");
  const log = `${noise}+ join Zx81-qq7\r\nset swordfish\r\n\x1b[0;31mFAILED\x1b[0m postgresql\x07\r\n`;

  it("is given as the guest wrote it", async () => {
    const { cluster } = setUp({ bootLog: () => log });
    await cluster.apply(vmFleet({ name: "db" }));
    expect(await cluster.bootLog("shop", "db")).toBe(log);
  });

  it("ends the error of a failed gate, printable and without what the user data holds", async () => {
    const { cluster } = setUp({ bootLog: () => log, healthy: () => false });
    const events: unknown[] = [];
    cluster.on("step:end", (step) => events.push(step));
    const { message } = await failure(cluster.apply(gated({ tcp: { port: 22 } }, userData)));
    expect(message).toMatch(
      /console ends with:\s+line 38\n[\s\S]*join \(secret\)\s+set \(secret\)\s+FAILED postgresql\\u0007$/,
    );
    expect(JSON.stringify([message, events])).not.toMatch(/swordfish|Zx81/);
  });
});
