// ISO 9660 with a Joliet tree, for a handful of files in the root folder. Sector numbers are fixed.
const SECTOR = 2048;
const PRIMARY = { descriptor: 16, pathTables: 19, folder: 23 };
const JOLIET = { descriptor: 17, pathTables: 21, folder: 24 };
const TERMINATOR = 18;
const FIRST_FILE = 25;
// BusyBox gives up on a disk that ends before the places where it looks for other file systems.
const SIZE_STEP = 256;
const LABEL = "cidata";

/** The bytes of a volume that {@link isSeed} needs. */
export const LABEL_BYTES = (PRIMARY.descriptor + 1) * SECTOR;

interface Extent {
  name: string;
  sector: number;
  size: number;
}

const ucs2 = (text: string): Buffer => Buffer.from(text, "utf16le").swap16();

function writeBothWays(buffer: Buffer, at: number, value: number, bytes: 2 | 4): void {
  buffer.writeUIntLE(value, at, bytes);
  buffer.writeUIntBE(value, at + bytes, bytes);
}

function folderRecord(name: Buffer, sector: number, size: number, isFolder: boolean): Buffer {
  const record = Buffer.alloc((34 + name.length) & ~1);
  record[0] = record.length;
  writeBothWays(record, 2, sector, 4);
  writeBothWays(record, 10, size, 4);
  record.set([70, 1, 1], 18);
  record[25] = isFolder ? 2 : 0;
  writeBothWays(record, 28, 1, 2);
  record[32] = name.length;
  name.copy(record, 33);
  return record;
}

function writeTree(image: Buffer, tree: typeof PRIMARY, extents: readonly Extent[]): void {
  const isJoliet = tree === JOLIET;
  const encode = (text: string): Buffer => (isJoliet ? ucs2(text) : Buffer.from(text));
  const dots = [0, 1].map((name) => folderRecord(Buffer.of(name), tree.folder, SECTOR, true));
  const files = extents.map(({ name, sector, size }) =>
    folderRecord(encode(isJoliet ? name : `${name.toUpperCase()}.;1`), sector, size, false),
  );
  Buffer.concat([...dots, ...files]).copy(image, tree.folder * SECTOR);

  const [little, big] = [tree.pathTables * SECTOR, (tree.pathTables + 1) * SECTOR];
  image.set([1, 0, tree.folder, 0, 0, 0, 1, 0], little);
  image.set([1, 0, 0, 0, 0, tree.folder, 0, 1], big);

  const descriptor = image.subarray(tree.descriptor * SECTOR);
  descriptor.write(`${isJoliet ? "\x02" : "\x01"}CD001\x01`);
  descriptor.fill(encode(" "), 8, 72).fill(encode(" "), 190, 813);
  encode(LABEL).copy(descriptor, 40);
  writeBothWays(descriptor, 80, image.length / SECTOR, 4);
  if (isJoliet) descriptor.write("%/E", 88);
  writeBothWays(descriptor, 120, 1, 2);
  writeBothWays(descriptor, 124, 1, 2);
  writeBothWays(descriptor, 128, SECTOR, 2);
  writeBothWays(descriptor, 132, 10, 4);
  descriptor.writeUInt32LE(tree.pathTables, 140);
  descriptor.writeUInt32BE(tree.pathTables + 1, 148);
  dots[0]?.copy(descriptor, 156);
  for (const date of [813, 830, 847, 864]) descriptor.fill("0", date, date + 16);
  descriptor[881] = 1;
}

/** A NoCloud seed that holds `files`. The same files give the same bytes. */
export function writeSeed(files: ReadonlyMap<string, string | Buffer>): Buffer {
  let next = FIRST_FILE;
  const extents = [...files.keys()].sort().map((name) => {
    const extent = { name, sector: next, size: Buffer.byteLength(files.get(name) ?? "") };
    next += Math.max(1, Math.ceil(extent.size / SECTOR));
    return extent;
  });
  const image = Buffer.alloc(Math.ceil(next / SIZE_STEP) * SIZE_STEP * SECTOR);
  writeTree(image, PRIMARY, extents);
  writeTree(image, JOLIET, extents);
  image.write("\xffCD001\x01", TERMINATOR * SECTOR, "latin1");
  for (const { name, sector } of extents) Buffer.from(files.get(name) ?? "").copy(image, sector * SECTOR);
  return image;
}

/** The files in the root folder of an image's Joliet tree. A guest can write to its seed, so nothing here throws. */
export function readSeed(image: Buffer): Map<string, Buffer> {
  const files = new Map<string, Buffer>();
  const sector = (index: number): Buffer => image.subarray(index * SECTOR, (index + 1) * SECTOR);
  const descriptor = [17, 18, 19].map(sector).find((it) => it.toString("latin1", 0, 6) === "\x02CD001");
  let rest = descriptor?.length === SECTOR ? sector(descriptor.readUInt32LE(158)) : Buffer.alloc(0);
  for (let length = rest[0] ?? 0; length >= 34 && length <= rest.length; length = rest[0] ?? 0) {
    const name = rest.toString("latin1", 33, 33 + (rest[32] ?? 0)).replace(/\0|;\0?1$/g, "");
    const start = rest.readUInt32LE(2) * SECTOR;
    if (rest[25] === 0) files.set(name, image.subarray(start, start + rest.readUInt32LE(10)));
    rest = rest.subarray(length);
  }
  return files;
}

/** Whether these first bytes of a volume carry the NoCloud label, on ISO 9660, FAT16 or FAT32. */
export function isSeed(start: Buffer): boolean {
  const labelAt = (at: number): string => start.toString("latin1", at, at + 11).replace(/[ \0]+$/, "");
  return [PRIMARY.descriptor * SECTOR + 40, 43, 71].some((at) => labelAt(at).toLowerCase() === LABEL);
}
