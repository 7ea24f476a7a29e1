// Reads how a call went from any library's response or error, by its shape.

/**
 * @typedef {object} Outcome What the libraries' responses and errors may hold.
 * @property {unknown} [status]
 * @property {unknown} [statusCode]
 * @property {{httpStatusCode?: number}} [$metadata]
 * @property {Headers | Record<string, unknown>} [headers]
 * @property {Record<string, unknown>} [responseHeaders]
 * @property {Outcome} [response]
 * @property {Outcome} [$response]
 * @property {Outcome} [cause]
 * @property {Outcome} [lastError]
 * @property {Outcome[]} [errors]
 * @property {string} [name]
 * @property {string} [code]
 * @property {string} [syscall]
 */

// Lists what may be sent, since no list of what is secret is ever whole.
const REPORTED_HEADER = /limit|quota|retry-after|^date$|^age$/i;
// These two match an error's class, name, code and system call, and those of its causes.
const NEVER_LEFT = /\b(connect|getaddrinfo|ECONNREFUSED|UND_ERR_CONNECT_TIMEOUT)\b|CERT|UNABLE_TO_VERIFY/;
const NO_ANSWER = /Timeout|Connection|Socket|ECONN|ETIMEDOUT|EPIPE|EPROTO|UNREACH|HPE_|ERR_HTTP2|ERR_SSL/;

/**
 * Gives a report's fields.
 * @param {unknown} outcome
 * @returns {{status: number, headers?: Record<string, string>, unsent?: boolean, inconclusive?: boolean}}
 */
export function readOutcome(outcome) {
  /** @type {Set<Outcome>} */
  const chain = new Set([Object(outcome)]);
  let kinds = "";
  for (const link of chain) {
    const answered = readResponse(link);
    if (answered) return answered;
    // An SDK's error may come from another realm, as under Jest, where `instanceof Error` is false.
    if (!("stack" in link)) continue;
    kinds += ` ${link.constructor?.name} ${link.name} ${link.code} ${link.syscall}`;
    const cause = link.lastError ?? link.cause ?? link.errors?.[0];
    if (cause) chain.add(Object(cause));
  }
  if (NEVER_LEFT.test(kinds)) return { status: 0, unsent: true };
  return NO_ANSWER.test(kinds) ? { status: 0 } : { status: 0, inconclusive: true };
}

/** @param {Outcome} outcome */
function readResponse(outcome) {
  const response = outcome.response ?? outcome.$response ?? outcome;
  const headers = response.headers ?? response.responseHeaders;
  const failed = "stack" in outcome;
  // A result that has headers is a success, though Vercel's doesn't say so.
  const status = response.status ?? response.statusCode ?? outcome.$metadata?.httpStatusCode ?? (!failed && headers && 200);
  // An error with a status and no headers came from no response: Octokit calls any failure of the network a 500.
  if (typeof status !== "number" || !status || (failed && !headers)) return undefined;
  const all = typeof headers?.entries === "function" ? [...headers.entries()] : Object.entries(headers ?? {});
  const safe = all.filter(([name]) => REPORTED_HEADER.test(name));
  return { status, headers: Object.fromEntries(safe.map(([name, value]) => [name, String(value)])) };
}
