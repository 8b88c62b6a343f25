import type { Cluster, Fleet, Result, Vm } from "drover";

/** What the job needs of the database. In production it is a client of Patroni, etcd or the like. */
export interface Database {
  isLeader(member: Vm): Promise<boolean>;
  /** Whether the member is up and has caught up with the leader. */
  isInSync(member: Vm): Promise<boolean>;
  /** Hands the leadership to another member that is in sync. */
  stepDown(leader: Vm): Promise<void>;
}

const MEMBERS = ["db-1", "db-2", "db-3"];

export function databaseFleet(image: string, database: Database): Fleet {
  return {
    name: "database",
    groups: [
      {
        name: "db",
        members: MEMBERS.map((name) => ({ name })),
        spread: "require",
        vm: { image, cpus: 4, memory: "16GiB", disks: [{ name: "data", size: "200GiB", keep: true }] },
        rollout: {
          minAvailable: 2,
          order: (member) => database.isLeader(member),
          // It asks again, because the leadership may have moved since the order was fixed.
          before: async (member) => (await database.isLeader(member)) && database.stepDown(member),
          health: (member) => database.isInSync(member),
          healthInterval: "10s",
          healthTimeout: "10m",
          onFailure: "revert",
        },
      },
    ],
  };
}

/** Gives each member a new root disk, followers first and never losing the quorum. After a failure, run it again. */
export function reimage(cluster: Cluster, image: string, database: Database): Promise<Result> {
  return cluster.apply(databaseFleet(image, database), { allowDataLoss: MEMBERS });
}
