import { DroverError } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";

/** Gives the rows, or `undefined` if the query fails with one of the `expected` codes. */
export type Query = (
  text: string,
  values: unknown[],
  expected?: string[],
) => Promise<{ rows: unknown[]; rowCount: number | null } | undefined>;

/** A table of the wanted name, in any schema. */
interface Namesake {
  schema: string;
  /** This is the one that the bare name stands for. */
  isVisible: boolean;
  /** A role finds it through `"$user"`, or this role has a `search_path` of its own. */
  dependsOnRole: boolean;
}

/** The ways in which `CREATE TABLE IF NOT EXISTS` loses a race. */
const ALREADY_CREATED = ["23505", "42P07", "42710"];
const COLUMNS = `path text COLLATE "C" PRIMARY KEY, version text NOT NULL, deleted boolean NOT NULL, document text NOT NULL`;

const quote = (identifier: string): string => `"${identifier.replaceAll('"', '""')}"`;

/** A connection that names its own `search_path` has chosen a schema, and what is in the others does not concern it. */
const namesakesOf = (name: string): string => `
  SELECT nspname AS schema, pg_table_is_visible(c.oid) AS "isVisible",
    source LIKE '%user' OR nspname IN (SELECT rolname FROM pg_roles) AS "dependsOnRole"
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, pg_settings
  WHERE relname = '${name}' AND relkind IN ('r', 'p', 'v', 'f') AND relpersistence <> 't' AND name = 'search_path'
    AND (pg_table_is_visible(c.oid) OR source NOT IN ('client', 'session') OR strpos(setting, '$user') > 0)`;

function twoStores(name: string, namesakes: Namesake[]): DroverError {
  const tables = namesakes.map(({ schema }) => `${schema}.${name}`).sort();
  const fault =
    tables.length > 1
      ? `The database has the tables ${tables.join(" and ")}, and each role's search_path decides which it uses.`
      : `The database has the table ${tables[0]}, which this role does not see, so it would make another.`;
  const remedy = `Name the schema in every runner, as in table: "${tables[0]}", and grant each role its use.`;
  const risk = "Runners with different tables would take the same addresses and locks.";
  return new DroverError("conflict", printable(`${fault} ${risk} ${remedy}`));
}

/** The store's table. A bare name can mean another table to each role, so it is looked up, and refused if it does. */
export class Table {
  private qualified: string | undefined;

  /** `name` holds only letters, digits, underscores and at most one dot. */
  constructor(
    private readonly name: string,
    private readonly query: Query,
  ) {
    if (name.includes(".")) this.qualified = name.split(".").map(quote).join(".");
  }

  /** The name to write in a query, or `undefined` if a bare name stands for no table yet. */
  async find(): Promise<string | undefined> {
    if (this.qualified) return this.qualified;
    const namesakes = ((await this.query(namesakesOf(this.name), []))?.rows ?? []) as Namesake[];
    if (namesakes.length === 0) return undefined;
    const own = namesakes.find(({ isVisible }) => isVisible);
    if (!own || (namesakes.length > 1 && namesakes.some((it) => it.dependsOnRole)))
      throw twoStores(this.name, namesakes);
    this.qualified = `${quote(own.schema)}.${quote(this.name)}`;
    return this.qualified;
  }

  async create(): Promise<string> {
    const create = `CREATE TABLE IF NOT EXISTS ${this.qualified ?? quote(this.name)} (${COLUMNS})`;
    // One statement, so that the lock also holds behind a pooler. Without it two roles could both find no table.
    const createAlone = `DO $do$ BEGIN PERFORM pg_advisory_xact_lock(hashtext('drover ${this.name}'));
      IF NOT EXISTS (${namesakesOf(this.name)}) THEN ${create}; END IF; END $do$`;
    await this.query(this.qualified ? create : createAlone, [], ALREADY_CREATED);
    const table = await this.find();
    if (table) return table;
    const message = `The table ${this.name} was created and cannot be found. Name its schema in the option table.`;
    throw new DroverError("store-failed", message);
  }
}
