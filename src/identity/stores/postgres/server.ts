import { parseDuration } from "../../../base/units.js";
import { loadPeer, onDemand } from "../on-demand.js";
import type { Fetched, Page, Server } from "../remote.js";
import { connectionOf } from "./connection.js";
import { codeOf, explainPostgres } from "./errors.js";
import type { PostgresStoreOptions } from "./options.js";
import { type Query, Table } from "./table.js";

type Pool = NonNullable<PostgresStoreOptions["pool"]> & { end?(): Promise<void> };

const CALLS_AT_ONCE = 4;
const ROWS_A_PAGE = 5000;
const NO_SUCH_TABLE = "42P01";

const selectOne = (table: string): string => `SELECT document AS content, version AS tag FROM ${table} WHERE path = $1`;
const selectPage = (table: string): string => `SELECT path, document AS content FROM ${table}
  WHERE path > $1 AND path < $2 AND NOT deleted ORDER BY path LIMIT ${ROWS_A_PAGE}`;
const insert = (table: string): string =>
  `INSERT INTO ${table} (path, version, deleted, document) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`;
const update = (table: string): string =>
  `UPDATE ${table} SET version = $2, deleted = $3, document = $4 WHERE path = $1 AND version = $5`;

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
  const timeoutMs = parseDuration(timeout);
  const connection = onDemand(
    () => connect(options, timeoutMs),
    (pool) => options.pool ?? pool.end?.(),
  );

  const query: Query = async (text, values, expected = []) => {
    try {
      return await connection.use((pool) => pool.query(text, values));
    } catch (cause) {
      if (expected.includes(codeOf(cause))) return undefined;
      throw explainPostgres(cause, name);
    }
  };
  const table = new Table(name, query);

  /** `undefined` if there is no table yet. */
  async function queryTable(text: (table: string) => string, values: unknown[]): ReturnType<Query> {
    const found = await table.find();
    return found === undefined ? undefined : query(text(found), values, [NO_SUCH_TABLE]);
  }

  return {
    name: `the table ${name}`,
    timeoutMs,
    callsAtOnce: CALLS_AT_ONCE,
    subject: (path) => `The row '${path}' of the table ${name}`,
    read: async (path) => (await queryTable(selectOne, [path]))?.rows[0] as Fetched | undefined,
    async list(folder, after) {
      // Paths are printable ASCII, so all of them sort below DEL.
      const items = ((await queryTable(selectPage, [after ?? folder, `${folder}\x7f`]))?.rows ?? []) as Page["items"];
      return { items, next: items[ROWS_A_PAGE - 1]?.path };
    },
    async write({ path, over, text, version, isDeleted }) {
      const row = [path, version, isDeleted, text];
      const [statement, values] = over === undefined ? [insert, row] : [update, [...row, over]];
      const result = (await queryTable(statement, values)) ?? (await query(statement(await table.create()), values));
      return result?.rowCount === 1;
    },
    close: connection.close,
  };
}
