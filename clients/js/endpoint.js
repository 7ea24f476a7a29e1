// Finds the endpoint that a request is addressed to, and sends to one with its key and no other.

import { unescape } from "node:querystring";
import { URL } from "node:url";

/** @typedef {import("./capsync.js").Endpoint} Endpoint */
/** @typedef {RequestInit & {method: string, headers: Headers}} Outgoing */
/** @typedef {{base: typeof fetch, keys: string[], rest: string, request: Outgoing}} Sending `keys` are those of all the endpoints. */

const CREDENTIAL_HEADER = /auth|cookie|api-?key|(?<!idempotency-)key$|token|secret|organi[sz]ation|project/i;
const KEY_HEADERS = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const MAX_REDIRECTS = 10;

/** @param {Endpoint} endpoint */
const baseOf = ({ url }) => new URL(url).href.replace(/\/+$/, "");

/** @param {string} value A header's, such as "Bearer key". */
const keyIn = (value) => value.slice(value.lastIndexOf(" ") + 1);

/**
 * Gives the headers that a request has used for a key, each with what precedes that. One of `keys` may be in any.
 * @param {Headers} headers @param {string[]} keys
 */
function schemesOf(headers, keys) {
  const schemes = [...headers].flatMap(([name, value]) => {
    const key = keyIn(value);
    if (key && keys.includes(key) && CREDENTIAL_HEADER.test(name)) return [[name, value.slice(0, -key.length)]];
    return KEY_HEADERS.includes(name) ? [[name, name === "authorization" ? "Bearer " : ""]] : [];
  });
  return schemes.length > 0 ? schemes : [["authorization", "Bearer "]];
}

/**
 * Gives what follows an endpoint's URL in `url`, if that is the same or lies below it.
 * @param {string} url @param {Endpoint} endpoint
 */
function under(url, endpoint) {
  const base = baseOf(endpoint);
  const rest = url.slice(base.length);
  return url.startsWith(base) && /^($|[/?])/.test(rest) ? rest : undefined;
}

/**
 * Finds the endpoint with the longest URL that `url` is under, and of those the one whose key is in `headers`.
 * @param {Map<string, Endpoint>} endpoints @param {string} url @param {Headers} headers
 * @returns {{id: string, rest: string} | undefined}
 */
export function findHome(endpoints, url, headers) {
  const homes = [...endpoints].flatMap(([id, endpoint]) => {
    const rest = under(url, endpoint);
    const hasKey = [...headers.values()].map(keyIn).includes(endpoint.key);
    return rest === undefined ? [] : [{ id, rest, hasKey }];
  });
  return homes.sort((a, b) => a.rest.length - b.rest.length || Number(b.hasKey) - Number(a.hasKey) || (a.id < b.id ? -1 : 1))[0];
}

/** @param {Outgoing} request */
export const canRepeat = ({ body }) => !(Symbol.asyncIterator in Object(body));

/**
 * Sends a request, and follows its redirects: fetch itself would take an `x-api-key` to any host.
 * @param {Sending} sending @param {Endpoint} endpoint
 * @param {() => void} [arrived] Told when the first answer has come.
 */
export async function send({ base, keys, rest, request }, endpoint, arrived) {
  const follows = (request.redirect ?? "follow") === "follow";
  let url = baseOf(endpoint) + rest.replace(/(?<==)[^&]+/g, (value) => (keys.includes(unescape(value)) ? encodeURIComponent(endpoint.key) : value));
  let { method, body } = request;
  for (let hops = 0; hops < MAX_REDIRECTS; hops++) {
    const dropped = (/** @type {string} */ name) => CREDENTIAL_HEADER.test(name) || (body !== request.body && name.startsWith("content-"));
    const headers = new Headers([...request.headers].filter(([name]) => !dropped(name)));
    if (endpoint.key && under(url, endpoint) !== undefined) {
      for (const [name, scheme] of schemesOf(request.headers, keys)) headers.set(name, scheme + endpoint.key);
    }
    const response = await base(url, { ...request, method, headers, body, redirect: follows ? "manual" : request.redirect });
    arrived?.();
    const { status } = response;
    const location = response.headers.get("location");
    if (!follows || !REDIRECTS.has(status) || !location) return response;
    await response.body?.cancel();
    url = new URL(location, url).href;
    if (status === 303 ? method !== "HEAD" : status < 303 && method === "POST") [method, body] = ["GET", undefined];
    if (body && !canRepeat(request)) throw new TypeError("can't follow a redirect with a body that is a stream");
  }
  throw new TypeError("too many redirects");
}
