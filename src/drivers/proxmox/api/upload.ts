import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { Readable } from "node:stream";
import type { DriverContext } from "../../driver.js";
import type { StreamedBody } from "../../shared/http.js";

/** A file for a storage's `import` content. */
export interface Upload {
  name: string;
  path: string;
  bytes: number;
}

/** Proxmox wants the length beforehand and the file last, so the form is written here. */
export function multipart({ name, path, bytes }: Upload, context: DriverContext): { type: string; body: StreamedBody } {
  const boundary = randomUUID();
  const field = `--${boundary}\r\nContent-Disposition: form-data; name=`;
  const head = Buffer.from(
    `${field}"content"\r\n\r\nimport\r\n${field}"filename"; filename="${name}"\r\nContent-Type: application/octet-stream\r\n\r\n`,
  );
  const tail = Buffer.from(`\r\n--${boundary}--\r\n`);
  async function* parts(): AsyncGenerator<Buffer> {
    yield head;
    const file = createReadStream(path, { highWaterMark: 2 ** 20 });
    for await (const chunk of file) {
      yield chunk as Buffer;
      context.progress("upload", file.bytesRead, bytes);
    }
    yield tail;
  }
  const body = { bytes: head.length + bytes + tail.length, open: () => Readable.from(parts(), { objectMode: false }) };
  return { type: `multipart/form-data; boundary=${boundary}`, body };
}
