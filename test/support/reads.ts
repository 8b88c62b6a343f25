import type { Store } from "drover";

/** Counts reads as S3 would bill them: one for each entry that is read, and one for each 1,000 keys of a listing. */
export function countingReads(inner: Store): { store: Store; reads: { count: number } } {
  const reads = { count: 0 };
  const pages = (keys: number) => Math.floor(keys / 1000) + 1;
  const store: Store = {
    ...inner,
    get(...args) {
      reads.count++;
      return inner.get(...args);
    },
    async list(...args) {
      const entries = await inner.list(...args);
      reads.count += pages(entries.length) + entries.length;
      return entries;
    },
    async relist(...args) {
      const { unchanged, read } = await inner.relist!(...args);
      reads.count += pages(unchanged.length + read.length) + read.length;
      return { unchanged, read };
    },
  };
  return { store, reads };
}
