let underWay = 0;

/** Counts `work` until it settles, so that a virtual clock can wait for it. Newer Nodes do not list all their file work. */
export async function asDiskWork<T>(work: () => Promise<T>): Promise<T> {
  underWay++;
  try {
    return await work();
  } finally {
    underWay--;
  }
}

export const isDiskWorkUnderWay = (): boolean => underWay > 0;
