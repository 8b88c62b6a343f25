const MAGIC = 0x514649fb;
// ISO 9660 leaves its first 32 KiB unused, which is where the header goes.
const CLUSTER_BITS = 15;
const CLUSTER = 2 ** CLUSTER_BITS;
const USED_ONCE = 1n << 63n;
const OFFSET = 0x00fffffffffffe00n;
const READS_AS_ZEROS = 1n;

/**
 * An ISO image as a qcow2 disk. libvirt takes no snapshot of a guest with a writable raw disk, and `virsh migrate`
 * copies no read-only one. Each cluster keeps its offset, so tools for ISO files still read the result.
 */
export function wrapIso(iso: Buffer): Buffer {
  const [l1, l2, refcountTable, refcounts] = [0, 1, 2, 3].map((index) => iso.length + index * CLUSTER) as [
    number,
    number,
    number,
    number,
  ];
  const file = Buffer.concat([iso], refcounts + CLUSTER);
  const put = (at: number, value: number, flags = 0n): number => file.writeBigUInt64BE(BigInt(value) | flags, at);
  file.writeUInt32BE(MAGIC, 0);
  file.writeUInt32BE(3, 4); // version
  file.writeUInt32BE(CLUSTER_BITS, 20);
  put(24, iso.length);
  file.writeUInt32BE(1, 36); // entries of the L1 table
  put(40, l1);
  put(48, refcountTable);
  file.writeUInt32BE(1, 56); // clusters of the refcount table
  file.writeUInt32BE(4, 96); // 16-bit refcounts
  file.writeUInt32BE(104, 100); // length of the header

  put(l1, l2, USED_ONCE);
  put(refcountTable, refcounts);
  for (let index = 1; index < iso.length / CLUSTER; index++) put(l2 + index * 8, index * CLUSTER, USED_ONCE);
  for (let index = 0; index < file.length / CLUSTER; index++) file.writeUInt16BE(1, refcounts + index * 2);
  return file;
}

/** What a guest sees of a seed's file, which is raw or qcow2. A migration lays the clusters out anew. */
export function unwrap(file: Buffer, largestBytes: number): Buffer {
  if (file.length < 104 || file.readUInt32BE(0) !== MAGIC) return file;
  const cluster = 2 ** Math.max(9, file.readUInt32BE(20));
  const disk = Buffer.alloc(Math.min(Number(file.readBigUInt64BE(24)), largestBytes));
  const entry = (table: number, index: number): bigint =>
    table > 0 && table + index * 8 + 8 <= file.length ? file.readBigUInt64BE(table + index * 8) : 0n;
  const perTable = cluster / 8;
  for (let index = 0; index * cluster < disk.length; index++) {
    const table = Number(entry(Number(file.readBigUInt64BE(40)), Math.floor(index / perTable)) & OFFSET);
    const place = entry(table, index % perTable);
    const start = Number(place & OFFSET);
    if (start > 0 && !(place & READS_AS_ZEROS)) file.subarray(start, start + cluster).copy(disk, index * cluster);
  }
  return disk;
}
