import { createCluster, DroverError, memoryStore } from "drover";
import { memoryDriver, virtualClock } from "drover/testing";
import { expect, it } from "vitest";
import { type Database, databaseFleet, reimage } from "./reimage.js";

/** Three members on image v1, led by db-1, and a record of what the database's clients would have noticed. */
async function runningDatabase() {
  const clock = virtualClock();
  const lab = memoryDriver({
    hosts: ["a", "b", "c"].map((name) => ({ name, cpus: 16, memory: "64GiB" })),
    bootTime: "90s",
    healthy: ({ image }) => image !== "broken",
    clock,
  });
  const inSync = (): string[] => lab.truth().flatMap(({ name, healthy }) => (healthy ? [name] : []));
  let leader = "db-1";
  const database: Database = {
    isLeader: async ({ name }) => name === leader,
    isInSync: async ({ name }) => inSync().includes(name),
    async stepDown({ name }) {
      leader = inSync().find((other) => other !== name) ?? name;
    },
  };
  const store = memoryStore();
  const connect = () => createCluster({ drivers: [lab], store, clock });
  await connect().apply(databaseFleet("v1", database));

  const seen = { fewestInSync: 3, leaderWentDown: false, reimaged: new Set<string>() };
  lab.watch(() => {
    seen.fewestInSync = Math.min(seen.fewestInSync, inSync().length);
    seen.leaderWentDown ||= !inSync().includes(leader);
    for (const { name, image } of lab.truth()) if (image !== "v1") seen.reimaged.add(name);
  });
  const members = () => lab.truth().map(({ name, image, disks }) => ({ name, image, disks }));
  const upgraded = members().map((member) => ({ ...member, image: "v2" }));
  return { lab, database, connect, seen, members, upgraded };
}

it("re-images the followers first, and keeps the quorum, a leader and the data disks", async () => {
  const { connect, database, seen, members, upgraded } = await runningDatabase();
  await reimage(connect(), "v2", database);
  expect(members()).toEqual(upgraded);
  expect([...seen.reimaged]).toEqual(["db-2", "db-3", "db-1"]);
  expect(seen).toMatchObject({ fewestInSync: 2, leaderWentDown: false });
});

it("stops at the first member that a bad image keeps out of sync, and puts it back", async () => {
  const { connect, database, seen, members } = await runningDatabase();
  const before = members();
  await expect(reimage(connect(), "broken", database)).rejects.toThrow(/db-2/);
  expect(members()).toEqual(before);
  expect([...seen.reimaged]).toEqual(["db-2"]);
});

it("re-images a follower that is already down before it touches a healthy member", async () => {
  const { lab, connect, database, seen } = await runningDatabase();
  lab.setHealthy("db-3", false);
  await reimage(connect(), "v2", database);
  expect([...seen.reimaged]).toEqual(["db-3", "db-2", "db-1"]);
  expect(seen.fewestInSync).toBe(2);
});

it("touches no member while a host is silent", async () => {
  const { lab, connect, database, seen } = await runningDatabase();
  const { host } = lab.truth().find(({ name }) => name === "db-3") ?? { host: "" };
  lab.setReachable(host, false);
  await expect(reimage(connect(), "v2", database)).rejects.toThrow();
  expect(seen.reimaged.size).toBe(0);
});

it("finishes although the reply to every other write is lost", async () => {
  const { lab, connect, database, seen, members, upgraded } = await runningDatabase();
  let writes = 0;
  lab.intercept(async (call, next) => {
    const reply = await next();
    if (call.writes && writes++ % 2 === 0) throw new DroverError("unreachable", "Lost.", { outcomeUnknown: true });
    return reply;
  });
  await reimage(connect(), "v2", database);
  expect(members()).toEqual(upgraded);
  expect(seen).toMatchObject({ fewestInSync: 2, leaderWentDown: false });
});

it("is finished by a second run after the first was cut off", async () => {
  const { lab, connect, database, seen, members, upgraded } = await runningDatabase();
  const first = connect();
  const stop = lab.watch(() => seen.reimaged.size === 2 && void first.close());
  await expect(reimage(first, "v2", database)).rejects.toThrow(/closed/);
  stop();
  await reimage(connect(), "v2", database);
  expect(members()).toEqual(upgraded);
  expect(seen).toMatchObject({ fewestInSync: 2, leaderWentDown: false });
});
