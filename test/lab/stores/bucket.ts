import { CreateBucketCommand, S3Client } from "@aws-sdk/client-s3";

export interface Bucket {
  endpoint: string;
  region: string;
  credentials: { accessKeyId: string; secretAccessKey: string };
  bucket: string;
}

/** An S3 server whose bucket exists, and is empty. */
export interface S3Lab extends Bucket {
  stop(): Promise<void>;
}

export function clientFor({ endpoint, region, credentials }: Bucket): S3Client {
  return new S3Client({ endpoint, region, credentials: { ...credentials }, forcePathStyle: true, maxAttempts: 1 });
}

export async function createBucket(settings: Bucket): Promise<void> {
  const client = clientFor(settings);
  await client.send(new CreateBucketCommand({ Bucket: settings.bucket })).finally(() => client.destroy());
}
