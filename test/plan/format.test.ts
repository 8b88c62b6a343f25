import { formatPlan } from "drover";
import { afterEach, expect, it, vi } from "vitest";
import { setUp, small, vmFleet, webFleet } from "../support/cluster.js";

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

it("shows changes, hosts, costs, floors and what is blocked", async () => {
  const { cluster, lab } = setUp();
  const on = (name: string, host: string) => ({ ...small, name, placement: { host } });
  const members = [on("web-1", "a"), on("web-2", "b")];
  await cluster.apply({ ...webFleet({ members }), vms: [on("db", "a"), on("old", "b"), on("far", "c")] });
  lab.setReachable("c", false);
  const plan = await cluster.plan({
    ...webFleet({
      members: members.map((member) => ({ ...member, cpus: 2 })),
      rollout: { minAvailable: "50%", serial: 1 },
    }),
    vms: [on("db", "b"), on("far", "c"), { ...on("new", "a"), cpus: 4 }],
  });
  expect(formatPlan(plan, { color: false })).toMatchInlineSnapshot(`
    "> migrate db to b  stays up
        host: a → b
        why: pinned
    + create  new on a
        image debian · cpus 4 · memory 1GiB · networks[0] br0, pool lan
        why: pinned to a
    - delete  old on b  STOP  LOSES root disk
    ~ update  web-1 on a  RESTART
        cpus: 1 → 2
    ~ update  web-2 on b  RESTART
        cpus: 1 → 2

    Group web: at least 1 of 2 stay available; up to 1 at a time; batches of 1, 1

    ? blocked far: It is seen nowhere, and c does not answer (it is cut off).

    Plan: 1 to create, 2 to update, 1 to migrate, 1 to delete, 2 restarts, 1 with data loss, 1 blocked."
  `);
});

it("wraps a step's details between words, and loses none", async () => {
  const plan = await setUp().cluster.plan(webFleet({ count: 1 }));
  const [narrow, whole] = [formatPlan(plan, { width: 40 }), formatPlan(plan)];
  const longestDetail = (text: string) => Math.max(...text.match(/^ .*/gm)!.map(({ length }) => length));
  expect(longestDetail(whole)).toBeGreaterThan(40);
  expect(longestDetail(narrow)).toBeLessThanOrEqual(40);
  expect(narrow.split(/\s+/)).toEqual(whole.split(/\s+/));
});

it("says so if there is nothing to do", async () => {
  expect(formatPlan(await setUp().cluster.plan(vmFleet()))).toBe("No changes.");
});

it("keeps control characters harmless", async () => {
  const text = formatPlan(await setUp().cluster.plan(vmFleet({ name: "a\x1b[2J\r\nb\u202e", image: "\x9b0m" })), {
    color: false,
  });
  expect(text).toContain("a\\u001b[2J\\u000d\\nb\\u202e");
  expect(text.replaceAll("\n", "")).not.toMatch(/\p{Cc}/u);
});

it.each([
  [true, "", true],
  [true, "1", false],
  [false, "", false],
])("on a terminal: %s, with NO_COLOR=%j, has colour: %s", async (isTTY, noColor, hasColour) => {
  const plan = await setUp().cluster.plan(webFleet());
  vi.stubEnv("NO_COLOR", noColor);
  vi.stubEnv("TERM", "xterm");
  vi.spyOn(process, "stdout", "get").mockReturnValue({ isTTY } as never);
  expect(formatPlan(plan).includes("\x1b[")).toBe(hasColour);
});
