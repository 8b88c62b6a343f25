/** Whether the members of a group must, should or need not stay apart. */
export type Spread = "require" | "prefer" | "none";
