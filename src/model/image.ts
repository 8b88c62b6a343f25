/** An entry of a fleet's `images`. */
export interface ImageSource {
  /** What the fleet calls it. */
  name: string;
  url: string;
  /** Its identity, in lower case: `sha256:` or `sha512:`, then the digest of the download. */
  checksum: string;
  maxMiB?: number | undefined;
}
