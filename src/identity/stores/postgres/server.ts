import { DroverError, type ErrorCode, isDroverError, messageOf } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { parseDuration } from "../../../base/units.js";
import { loadPeer, onDemand } from "../on-demand.js";
import type { Server } from "../remote.js";
import { connectionOf, type PostgresStoreOptions } from "./options.js";

type Pool = NonNullable<PostgresStoreOptions["pool"]> & { end?(): Promise<void> };

const CALLS_AT_ONCE = 4;
const ROWS_A_PAGE = 5000;
const NO_SUCH_TABLE = "42P01";
/** The ways in which `CREATE TABLE IF NOT EXISTS` loses a race. */
const ALREADY_CREATED = ["23505", "42P07", "42710"];

const codeOf = (error: unknown): string => String(Object(error).code ?? "");

function classify(error: unknown): [ErrorCode, advice: string, retryable?: boolean] {
  const [code, message] = [codeOf(error), messageOf(error)];
  if (code.startsWith("28") || message.startsWith("SASL")) return ["auth-failed", "Check the user and the password."];
  if (code === "42501")
    return ["permission-denied", "Grant SELECT, INSERT and UPDATE on the table, or CREATE on its schema."];
  if (/CERT|SSL|TLS|SIGNATURE/.test(code) || message.includes("SSL")) return ["tls", "Check the ssl setting."];
  // Lost connections, serialisation failures, too many clients, and a server that is starting or stopping.
  const isPassing =
    /^(08...|40...|53300|57P0.|E(?!RR_)[A-Z_]+)$/.test(code) || (!code && /connection|timeout/i.test(message));
  if (isPassing) return ["store-failed", "Check that the server is up and can be reached.", true];
  return ["store-failed", "Check the connection settings, and that the table is Drover's own."];
}

async function connect(options: PostgresStoreOptions, timeoutMs: number): Promise<Pool> {
  if (options.pool) return options.pool;
  const { default: pg } = await loadPeer("pg", "postgresStore", () => import("pg"));
  const pool = new pg.Pool({
    ...connectionOf(options),
    fallback_application_name: "drover",
    max: CALLS_AT_ONCE * 4,
    connectionTimeoutMillis: timeoutMs,
    query_timeout: timeoutMs,
    keepAlive: true,
    allowExitOnIdle: true,
  });
  // The pool drops an idle connection that breaks. Unheard, the event would end the process.
  pool.on("error", () => undefined);
  return pool;
}

export function postgresServer(options: PostgresStoreOptions): Server {
  const { table: name = "drover_store", timeout = "30s" } = options;
  const table = name.replace(/\w+/g, '"$&"');
  const timeoutMs = parseDuration(timeout);
  const connection = onDemand(
    () => connect(options, timeoutMs),
    (pool) => options.pool ?? pool.end?.(),
  );

  /** `undefined` if the query fails with one of the `expected` codes. */
  async function query(text: string, values: unknown[], expected: string[] = []) {
    try {
      return await connection.use((pool) => pool.query(text, values));
    } catch (cause) {
      if (isDroverError(cause)) throw cause;
      if (expected.includes(codeOf(cause))) return undefined;
      const [code, advice, retryable] = classify(cause);
      const detail = printable(messageOf(cause) || codeOf(cause));
      // The error for a malformed URL may quote it, password and all.
      const details = { cause: codeOf(cause) === "ERR_INVALID_URL" ? undefined : cause, retryable };
      throw new DroverError(code, `The store in the table ${name} failed: ${detail}. ${advice}`, details);
    }
  }

  const select = async <Row>(text: string, values: unknown[]): Promise<Row[]> =>
    ((await query(text, values, [NO_SUCH_TABLE]))?.rows ?? []) as Row[];

  const create = `CREATE TABLE IF NOT EXISTS ${table} (
    path text COLLATE "C" PRIMARY KEY, version text NOT NULL, deleted boolean NOT NULL, document text NOT NULL)`;
  const insert = `INSERT INTO ${table} (path, version, deleted, document) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`;
  const update = `UPDATE ${table} SET version = $2, deleted = $3, document = $4 WHERE path = $1 AND version = $5`;

  return {
    name: `the table ${name}`,
    timeoutMs,
    callsAtOnce: CALLS_AT_ONCE,
    subject: (path) => `The row '${path}' of the table ${name}`,
    async read(path) {
      const text = `SELECT document AS content, version AS tag FROM ${table} WHERE path = $1`;
      return (await select<{ content: string; tag: string }>(text, [path]))[0];
    },
    async list(folder, after) {
      const text = `SELECT path, document AS content FROM ${table}
        WHERE path > $1 AND path < $2 AND NOT deleted ORDER BY path LIMIT ${ROWS_A_PAGE}`;
      // Paths are printable ASCII, so all of them sort below DEL.
      const items = await select<{ path: string; content: string }>(text, [after ?? folder, `${folder}\x7f`]);
      return { items, next: items[ROWS_A_PAGE - 1]?.path };
    },
    async write({ path, over, text, version, isDeleted }) {
      const row = [path, version, isDeleted, text];
      const [statement, values] = over === undefined ? [insert, row] : [update, [...row, over]];
      const result = await query(statement, values, [NO_SUCH_TABLE]);
      if (result) return result.rowCount === 1;
      await query(create, [], ALREADY_CREATED);
      return (await query(statement, values))?.rowCount === 1;
    },
    close: connection.close,
  };
}
