/** How many bytes of a file `readImageHeader` needs. */
export const HEADER_BYTES = 512;

/** What a disk image is, or what keeps it from being used, as the end of a sentence about the file. */
export type ImageHeader = { format: "qcow2" | "raw"; virtualBytes: number } | { fault: string };

const QCOW2_MAGIC = 0x514649fb;
const EXTERNAL_DATA_FILE = 4n;
// How VMDK, VHDX, VHD, VDI, QED, gzip, xz, bzip2, zstd and zip files start.
const OTHER_FORMATS = [
  "KDMV",
  "# Disk Descriptor",
  "vhdxfile",
  "conectix",
  "<<< ",
  "QED\0",
  "\x1f\x8b",
  "\xfd7zXZ",
  "BZh",
  "(\xb5/\xfd",
  "PK\x03",
];
const TAR_MAGIC_AT = 257;
const CONVERT = "Make a plain one with qemu-img convert -O qcow2.";

/** An image that names another file would let a guest read that file of its host. */
export function readImageHeader(header: Buffer, fileBytes: number): ImageHeader {
  if (fileBytes < HEADER_BYTES) return { fault: "is not a disk image." };
  const text = header.toString("latin1");
  if (OTHER_FORMATS.some((magic) => text.startsWith(magic)) || text.startsWith("ustar", TAR_MAGIC_AT))
    return { fault: `is packed, or neither qcow2 nor raw. ${CONVERT}` };
  if (header.readUInt32BE(0) !== QCOW2_MAGIC) return { format: "raw", virtualBytes: fileBytes };
  const hasDataFile = header.readUInt32BE(4) > 2 && (header.readBigUInt64BE(72) & EXTERNAL_DATA_FILE) !== 0n;
  if (header.readBigUInt64BE(8) !== 0n || hasDataFile)
    return { fault: `depends on another file, a backing or data file. ${CONVERT}` };
  return { format: "qcow2", virtualBytes: Number(header.readBigUInt64BE(24)) };
}
