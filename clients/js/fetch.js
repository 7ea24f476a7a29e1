// A fetch for an SDK, which sends each call to a model where the daemon grants it room.

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { performance } from "node:perf_hooks";
import { URL } from "node:url";
import { Call } from "./call.js";
import { milliseconds } from "./duration.js";
import { canRepeat, findHome, send } from "./endpoint.js";
import { estimate, itemIds, modelCall, parseObject, refersToStored, session } from "./model.js";

/** @typedef {import("./capsync.js").Task} Task */
/** @typedef {import("./endpoint.js").Outgoing} Outgoing */
/** @typedef {(task: Task, tied?: string) => Promise<import("./call.js").Place>} Acquire */

const MAX_TRIES = 10;
const REMEMBERED = 10_000;
const RESPONSE_PATH = /^[^?]*\/responses\/([^/?]+)/;
// OpenAI's and Anthropic's SDKs send this.
const RETRY_COUNT = "x-stainless-retry-count";

/** Makes fetch functions that share what they remember. */
export class Fetcher {
  #endpoints;
  #acquire;
  /** @type {Map<unknown, string>} The endpoint that made each stored response. */
  #makers = new Map();
  /** @type {Map<string, string[]>} The endpoints on which a request has failed, by its fingerprint. */
  #failed = new Map();

  /** @param {Map<string, import("./capsync.js").Endpoint>} endpoints @param {Acquire} acquire */
  constructor(endpoints, acquire) {
    this.#endpoints = endpoints;
    this.#acquire = acquire;
  }

  /**
   * @param {import("./capsync.js").FetchOptions & {fetch: typeof fetch}} options @param {string | URL | Request} input @param {RequestInit} [init]
   * @returns {Promise<Response>}
   */
  async fetch({ fetch: base, need: needOf, wait = "1m", ...fields }, input, init) {
    const [url, request] = flatten(input, init);
    const home = findHome(this.#endpoints, url, request.headers);
    if (!home) return base(input, init);
    const { rest } = home;
    const kind = modelCall(request.method, rest);
    if (kind && request.body && typeof request.body !== "string") {
      const whole = new Request(url, request);
      [request.headers, request.body] = [whole.headers, new Uint8Array(await whole.arrayBuffer())];
    }
    const raw = typeof request.body === "string" || request.body instanceof Uint8Array ? request.body : "";
    const body = parseObject(typeof raw === "string" ? raw : Buffer.from(raw).toString());
    const stored = RESPONSE_PATH.exec(rest)?.[1] ?? body?.previous_response_id;
    const maker = [stored, ...itemIds(body)].map((id) => this.#makers.get(id)).find(Boolean);
    const owner = maker ?? home.id;
    const need = (await needOf?.({ method: request.method, url, body })) ?? (kind && estimate(kind, body, Buffer.byteLength(raw)));
    const sending = { base, keys: [...this.#endpoints.values()].map(({ key }) => key), rest, request };
    if (!need) return send(sending, /** @type {import("./capsync.js").Endpoint} */ (this.#endpoints.get(owner)));
    // For the items of another process, the session is a better guess than home.
    const tied = maker || stored || refersToStored(body) ? owner : undefined;
    const conversation = fields.session || tied || kind === "embeddings" ? {} : session(body ?? {});
    const fingerprint = () => createHash("sha256").update(url).update(raw).digest("base64");
    return this.#try({ ...fields, ...conversation, need, wait, signal: request.signal ?? undefined }, sending, tied, fingerprint);
  }

  /**
   * Sends until an outcome is the SDK's to handle. The SDK's own retry of it has the same fingerprint.
   * @param {Task} task @param {import("./endpoint.js").Sending} sending @param {string | undefined} tied @param {() => string} fingerprint
   */
  async #try(task, sending, tied, fingerprint) {
    const { request } = sending;
    const deadline = performance.now() + milliseconds(task.wait);
    const isRetry = this.#failed.size > 0 && request.headers.get(RETRY_COUNT) !== "0";
    const avoid = new Set([...(task.avoid ?? []), ...((isRetry && this.#failed.get(fingerprint())) || [])]);
    if (isRetry) this.#failed.delete(fingerprint());
    for (let tries = 1; ; tries++) {
      let place;
      try {
        place = await this.#acquire({ ...task, avoid: [...avoid] }, tied);
      } catch (error) {
        request.signal?.throwIfAborted();
        return refuse(request, /** @type {Error} */ (error));
      }
      const { id, endpoint, reservation } = place;
      const call = new Call(place, request, () => remember(this.#failed, fingerprint(), [...avoid, id]));
      let redirected = false;
      const { response, error, unsent } = await send(sending, endpoint, () => (redirected = true)).then(
        async (answer) => ({ response: await call.answered(answer, task.need, (made) => remember(this.#makers, made, id)), error: undefined, unsent: false }),
        async (error) => ({ response: undefined, error, unsent: await call.unanswered(error, redirected) }),
      );
      let again = response ? isRefusal(response) : unsent;
      // The daemon keeps callers from an endpoint that refused, if it hears of that.
      if (again && (unsent || !reservation)) {
        again = !avoid.has(id);
        avoid.add(id);
      }
      const left = Math.floor(deadline - performance.now());
      if (!again || left <= 0 || tries === MAX_TRIES || tied || request.signal?.aborted || !canRepeat(request)) {
        if (!response) throw error;
        return response;
      }
      this.#failed.delete(fingerprint()); // the SDK will not see this one
      response?.body?.cancel().catch(() => {}); // it may have broken
      task = { ...task, wait: `${left}ms` };
    }
  }
}

/**
 * Joins fetch's two arguments, without touching the body.
 * @param {string | URL | Request} input @param {RequestInit} [init]
 * @returns {[string, Outgoing]}
 */
function flatten(input, init) {
  const given = input instanceof Request ? input : undefined;
  const request = {
    ...init,
    method: (init?.method ?? given?.method ?? "GET").toUpperCase(),
    headers: new Headers(init?.headers ?? given?.headers),
    body: init?.body ?? given?.body ?? undefined,
    signal: init?.signal ?? given?.signal,
    redirect: init?.redirect ?? given?.redirect,
    duplex: "half",
  };
  return [new URL(given?.url ?? String(input)).href, request];
}

/** @param {Response} response */
function isRefusal({ status, headers }) {
  return status === 429 || status === 529 || (status === 503 && headers.has("retry-after"));
}

/** @template T @param {Map<unknown, T>} map @param {string} key @param {T} value */
function remember(map, key, value) {
  map.set(key, value);
  if (map.size > REMEMBERED) map.delete(map.keys().next().value);
}

/**
 * Gives the caller an error of capsync's own, in a way that its SDK doesn't retry.
 * @param {Outgoing} request @param {Error} error
 */
function refuse({ headers }, error) {
  // Vercel's SDK retries an error that has a network error among its causes. The message has the cause's text.
  delete error.cause;
  if (!headers.has(RETRY_COUNT)) throw error;
  // OpenAI's and Anthropic's retry and wrap any error of a fetch. They let one from a failed response's `text` through.
  const body = JSON.stringify({ type: "error", error: { type: "capsync_error", message: error.message } });
  return Object.assign(new Response(body, { status: 424, headers: { "content-type": "application/json", "x-should-retry": "false" } }), {
    text() {
      throw error;
    },
  });
}
