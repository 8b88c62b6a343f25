import { DroverError, type ErrorCode, isDroverError, messageOf } from "../../../base/errors.js";
import { printable } from "../../../base/text.js";
import { DeclinedError } from "../retries.js";

export const codeOf = (error: unknown): string => String(Object(error).code ?? "");

const TRUST =
  "Unlike psql, Drover checks the certificate and its name under every sslmode. Name the server's authority with sslrootcert, or add uselibpqcompat=true to the URL for psql's weaker checks.";
const LOG_IN =
  "Check the user and the password. Unlike psql, Drover uses a Unix socket only if host names its folder, and a password file only if it is ~/.pgpass or PGPASSFILE.";
const UP = "Check that the server is up and can be reached.";

/** Tried in order on "<code> <message>". PgBouncer gives all its errors the code 08P01, so those go by their text. */
const LASTING: [RegExp, ErrorCode, advice: string][] = [
  [
    /^28000 .*(no encryption|SSL off)|SSL required|connection is insecure/,
    "tls",
    "The server may demand TLS, which Drover, unlike psql, does not try unasked. Add sslmode=verify-full to the URL, or check pg_hba.conf.",
  ],
  [/does not support SSL/, "tls", "Drover never falls back to plain text. Turn TLS on there, or set sslmode=disable."],
  [/^28000 .*certificate/, "auth-failed", "Name the client's certificate and key with sslcert and sslkey."],
  [/^28|^\S* SASL|^08P01 .*(authentication failed|no such user)/, "auth-failed", LOG_IN],
  [/^42501/, "permission-denied", "Grant SELECT, INSERT and UPDATE on the table, or CREATE on its schema."],
  [/^3F000/, "store-failed", "Create the schema, or name one that exists in the option table."],
  [/^3D000|^08P01 no such database/, "store-failed", "Create the database, or correct its name."],
  [/^08P01 unsupported startup/, "store-failed", "Leave that setting out. A schema goes in the option table."],
  [/^E[A-Z]+ .*, (open '|read$)/, "tls", "Check the files that sslrootcert, sslcert and sslkey name."],
  [/^ERR_OSSL/, "tls", "Check sslcert and sslkey. An encrypted key goes in the ssl setting, with its passphrase."],
  [/^\S*(CERT|SIGNATURE)|sslrootcert/, "tls", TRUST],
  [/^\S*(SSL|TLS)|^ .*SSL/, "tls", "Check sslmode, or the ssl setting."],
];

/** A server that is read-only, full or starting, or a statement that was rolled back. */
const DECLINED = /^(25006|4000[01]|40P01|53300|55P03|57P03|ECONNREFUSED) /;
/** Lost connections, and a server that is stopping. */
const INTERRUPTED = /^(08...|40003|57014|57P0.|E(?!RR_)[A-Z_]+) |^ .*([Cc]onnection|[Tt]imeout)/;

export function explainPostgres(cause: unknown, table: string): DroverError {
  if (isDroverError(cause)) return cause;
  const [code, detail] = [codeOf(cause), messageOf(cause)];
  const facts = `${code} ${detail}`;
  const say = (advice: string): string =>
    `The store in the table ${table} failed: ${printable(detail || code).replace(/\.$/, "")}. ${advice}`;
  // The error for a malformed URL may quote it, password and all.
  if (code === "ERR_INVALID_URL") {
    return new DroverError("store-failed", say("Percent-encode marks such as # and / in the URL's password."));
  }
  const [, lasting, advice = ""] = LASTING.find(([pattern]) => pattern.test(facts)) ?? [];
  if (lasting) return new DroverError(lasting, say(advice), { cause });
  if (DECLINED.test(facts)) {
    return new DeclinedError(say(code === "25006" ? "Connect to the primary, or wait for the switchover." : UP), cause);
  }
  if (INTERRUPTED.test(facts)) return new DroverError("store-failed", say(UP), { cause, retryable: true });
  const check = "Check the connection settings, and that the table is Drover's own.";
  return new DroverError("store-failed", say(check), { cause });
}
