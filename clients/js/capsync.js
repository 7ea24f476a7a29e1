// Ask a capsync daemon for room before a call, and report what came back.
// This uses node:http, since Node's fetch gives up on a wait after five minutes.

import http from "node:http";
import https from "node:https";
import { performance } from "node:perf_hooks";
import process from "node:process";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";
import { milliseconds } from "./duration.js";
import { Fetcher } from "./fetch.js";
import { parseObject } from "./model.js";
import { readOutcome } from "./outcome.js";

/** @typedef {{url: string, key: string}} Endpoint A base URL, and the key that is for it alone. */
/** @typedef {Record<string, number>} Amounts Such as `{requests: 1, tokens: 900}`. */
/**
 * @typedef {object} Task The fields of POST /v1/route.
 * @property {string} service
 * @property {Amounts} need
 * @property {string} [wait] How long to wait for room, such as "20s".
 * @property {number} [priority] From 0 to 100; the higher goes first.
 * @property {string} [caller]
 * @property {string} [max_tier]
 * @property {string} [reserve]
 * @property {string} [session] Names a conversation, which stays on one instance while that has room.
 * @property {boolean} [first_turn] The session has nothing cached yet, so its instance is not worth a wait.
 * @property {string[]} [avoid] Instances to pass over while another could serve.
 * @property {AbortSignal} [signal] Gives up the place in the queue.
 */
/**
 * @typedef {object} FetchOptions
 * @property {string} service
 * @property {string} [wait] How long a call may wait for room. By default "1m".
 * @property {number} [priority] From 0 to 100; the higher goes first.
 * @property {string} [caller]
 * @property {string} [max_tier]
 * @property {string} [reserve]
 * @property {string} [session] By default, a hash of how each request's conversation begins.
 * @property {(request: {method: string, url: string, body?: Record<string, unknown>}) => Amounts | undefined | Promise<Amounts | undefined>} [need]
 *   Says what a request needs, which may then be any request. `body` is its JSON. With undefined, a call to a model is estimated.
 * @property {typeof fetch} [fetch] Sends the requests. By default, the global one.
 */
/**
 * @typedef {object} Options
 * @property {Record<string, Endpoint>} [endpoints] By instance id. A grant for another id or URL is refused.
 * @property {string} [address] The daemon's. By default $CAPSYNC_ADDR, else 127.0.0.1:9585.
 * @property {string} [token] The daemon's. By default $CAPSYNC_TOKEN.
 * @property {string} [ca] Certificates to trust, as PEM. With it, an address with no scheme means https.
 * @property {boolean} [failWhenDown] Send nothing while the daemon is down. By default, calls then go to the endpoints
 *   that it has granted for their service, if it has said that the service has no budget.
 * @property {boolean} [sendWhenDown] Send in spite of a budget, and to any of `endpoints` if none was granted.
 * @property {(message: string) => void} [warn] Told when the daemon goes down, and of lost reports.
 */
/**
 * @typedef {object} Answer
 * @property {string} [error]
 * @property {string} [reservation]
 * @property {boolean} [budget]
 * @property {{resource_id: string, address: string, url?: string}[]} [grants]
 * @property {Amounts} [largest]
 * @property {string[]} [knows]
 * @property {{action: string, until?: string, why?: string}} [discovery_capacity_directive]
 * @property {{reason: string, detail?: string}[]} [ignored]
 */

// How long the daemon may take beyond a wait before it counts as down, and how long it then has to come back.
const GRACE_MS = 5000;
const RETRY_PAUSE_MS = 100;
// This is between the asks of a tied call. The daemon grants another endpoint if it expects no room on the call's own.
const TIED_PAUSE_MS = 500;
const DEFAULT_RESERVE = "30s";
// A delayed report still arrives, and one that its service doesn't take has ended the reservation.
const NO_LOSS = ["delayed", "reports_off"];

/** No grant was given, so nothing should be sent. */
export class CapsyncError extends Error {
  name = this.constructor.name;
}

/** The daemon did not answer, or is stopping. */
export class DownError extends CapsyncError {}

/** The daemon found fault with a request. */
class BadRequestError extends CapsyncError {}

/** The need did not fit within its wait, and `why` says what it waited for. If it never could, `largest` has the most that can. */
export class NoRoomError extends CapsyncError {
  /** @param {string} service @param {Answer} answer */
  constructor(service, { discovery_capacity_directive: directive, largest }) {
    const most = largest ? `, and the most that could fit is ${JSON.stringify(largest)}` : "";
    super(`"${service}" has no room${most}: ${directive?.why ?? `capsync says "${directive?.action}"`}`);
    this.why = directive?.why;
    this.action = directive?.action;
    this.until = directive?.until;
    this.largest = largest;
  }
}

/** Where to send one call. */
export class Grant {
  #key;
  #report;
  #reported = false;

  /**
   * @param {string} id @param {Endpoint} endpoint
   * @param {string} [reservation] @param {(report: {status: number}) => Promise<unknown>} [report]
   */
  constructor(id, { url, key }, reservation, report) {
    this.id = id;
    this.url = url;
    /** Undefined while the daemon is down. */
    this.reservation = reservation;
    this.#key = key;
    this.#report = report;
  }

  /** A getter, so that logging a grant doesn't print it. */
  get key() {
    return this.#key;
  }

  /**
   * Reports a response or an error. Call it again if the cost is known only later, as after a stream. It never rejects.
   * @param {unknown} outcome @param {Amounts} [used]
   */
  async done(outcome, used) {
    if (this.#reported && !used) return;
    this.#reported = true;
    const report = { ...readOutcome(outcome), used };
    await this.#report?.(report);
  }

  /**
   * Awaits a call, such as a fetch or an SDK's `.withResponse()`, and reports it whether it succeeds or throws.
   * @template T
   * @param {PromiseLike<T>} call
   * @returns {Promise<T>}
   */
  async track(call) {
    try {
      const result = await call;
      await this.done(result);
      return result;
    } catch (error) {
      await this.done(error);
      throw error;
    }
  }
}

/** A client of one daemon. */
export class Capsync {
  #options;
  #base;
  #endpoints;
  /** @type {Map<string, Map<string, Endpoint>>} */
  #granted = new Map();
  /** @type {Map<string, boolean | undefined>} */
  #budget = new Map();
  /** @type {number | undefined} */
  #downSince;
  #warned = false;
  /** @type {string[] | undefined} From the last answer. */
  #knows;
  #fetcher;

  /** @param {Options} [options] */
  constructor(options = {}) {
    const address = (options.address || process.env.CAPSYNC_ADDR || "127.0.0.1").trim();
    const port = /:\d+$/.test(address) ? "" : ":9585";
    const url = new URL(address.includes("://") ? address : `${options.ca ? "https" : "http"}://${address}${port}`);
    if (!/^https?:$/.test(url.protocol) || url.username) {
      throw new TypeError("the daemon's address must be host:port, or an http or https URL with no password");
    }
    this.#base = url.href.replace(/\/+$/, "");
    this.#endpoints = new Map(Object.entries(options.endpoints ?? {}));
    this.#fetcher = new Fetcher(this.#endpoints, (task, tied) => this.#place(task, tied));
    const token = (options.token ?? process.env.CAPSYNC_TOKEN ?? "").trim();
    this.#options = { ...options, token, warn: options.warn ?? process.emitWarning };
  }

  /**
   * Makes a fetch for an SDK whose base URL is one of the endpoints. For each call to a model it waits for room,
   * sends to the granted endpoint with that one's key, and reports until the body is read or closed.
   * @param {FetchOptions} options
   * @returns {typeof fetch}
   */
  fetch(options) {
    if (!options?.service) throw new TypeError('fetch needs a service, as in capsync.fetch({service: "gpt-4o"})');
    if (this.#endpoints.size === 0) throw new TypeError("fetch needs the client's endpoints, to know which requests are for them");
    for (const [id, { url }] of this.#endpoints) {
      if (!/^https?:\/\//i.test(url)) throw new TypeError(`the url of endpoint ${JSON.stringify(id)} must begin with http:// or https://`);
    }
    const base = options.fetch ?? fetch; // taken now, since the result may become the global one
    return (input, init) => this.#fetcher.fetch({ ...options, fetch: base }, input, init);
  }

  /**
   * Waits for room, or rejects with a CapsyncError.
   * @param {Task} task
   * @returns {Promise<Grant>}
   */
  async acquire(task) {
    const { id, endpoint, reservation, report } = await this.#place(task);
    return new Grant(id, endpoint, reservation, report);
  }

  /**
   * @param {Task} task @param {string} [tied] The only endpoint that can serve the call.
   * @returns {Promise<import("./call.js").Place>}
   */
  async #place(task, tied) {
    const { service } = task;
    const deadline = performance.now() + milliseconds(task.wait);
    const own = tied && { id: tied, endpoint: /** @type {Endpoint} */ (this.#endpoints.get(tied)) };
    let answer;
    try {
      answer = await this.#route(tied ? { ...task, avoid: [...this.#endpoints.keys()].filter((id) => id !== tied) } : task);
    } catch (error) {
      if (!(error instanceof DownError)) throw error;
      return { ...this.#fallBack(task, error), ...own, report: async () => false };
    }
    this.#budget.set(service, answer.budget);
    const { reservation, grants, knows } = answer;
    if (!grants?.length) throw new NoRoomError(service, answer);
    const [{ resource_id: id, address, url = `http://${address}` }] = grants;
    const endpoint = this.#endpoints.size > 0 ? this.#endpoints.get(id) : { url, key: "" };
    /** @param {object} fields */
    const report = async (fields) => Boolean(reservation) && this.#report({ reservation, ...fields });
    const handBack = () => report({ status: 0, unsent: true, inconclusive: true });
    if (own && id !== tied) {
      await handBack();
      const left = Math.floor(deadline - performance.now() - TIED_PAUSE_MS);
      if (left > 0) return this.#place({ ...task, wait: await sleep(TIED_PAUSE_MS, `${left}ms`, { signal: task.signal }) }, tied);
      const why = `only ${JSON.stringify(tied)} has what the call refers to, and it was not granted`;
      throw new NoRoomError(service, { discovery_capacity_directive: { action: "defer", why } });
    }
    if (endpoint?.url.replace(/\/+$/, "") !== url.replace(/\/+$/, "")) {
      await handBack();
      const granted = `${JSON.stringify(id)} at ${JSON.stringify(url)}`;
      throw new CapsyncError(`capsync granted ${granted}, which is not among this client's endpoints`);
    }
    this.#granted.set(service, (this.#granted.get(service) ?? new Map()).set(id, endpoint));
    const renewMs = reservation && knows?.includes("open") ? milliseconds(task.reserve || DEFAULT_RESERVE) / 3 : undefined;
    return { id, endpoint, reservation, report, renewMs };
  }

  /**
   * Asks for room, without the fields that the daemon hasn't said it knows, since an older one refuses them.
   * @param {Task} task
   */
  async #route({ signal, session, first_turn, avoid, ...task }) {
    const deadline = performance.now() + milliseconds(task.wait);
    return this.#persist(deadline, Boolean(task.wait), async (left) => {
      const plain = left === undefined ? task : { ...task, wait: left };
      /** @param {{service: string, need: Amounts, wait?: string, reserve?: string}} fields */
      const ask = async (fields) => {
        const answer = await this.#call("/v1/route", fields, milliseconds(fields.wait) + GRACE_MS, signal);
        this.#knows = answer.knows ?? [];
        return answer;
      };
      if (!this.#knows && (session || avoid?.length)) await ask({ service: task.service, need: task.need, reserve: "0s" });
      const newer = {
        ...(session && this.#knows?.includes("session") && { session, first_turn }),
        ...(avoid?.length && this.#knows?.includes("avoid") && { avoid }),
      };
      return ask({ ...plain, ...newer }).catch((error) => {
        if (!(error instanceof BadRequestError) || Object.keys(newer).length === 0) throw error;
        return ask(plain); // the daemon may have been downgraded
      });
    });
  }

  /** @param {Task} task @param {DownError} error */
  #fallBack({ service, avoid }, error) {
    const granted = this.#granted.get(service);
    const budget = this.#budget.get(service);
    const known = [...(granted ?? this.#endpoints)];
    if (this.#options.failWhenDown || known.length === 0) throw error;
    if (!this.#options.sendWhenDown && (!granted || budget !== false)) {
      const why = budget ? "has a budget" : "may have a budget, or other endpoints";
      throw new DownError(`${error.message}; "${service}" ${why}, so nothing was sent: sendWhenDown sends anyway`, { cause: error });
    }
    if (!this.#warned) this.#options.warn(`capsync is down: sending without a grant: ${error.message}`);
    this.#warned = true;
    const others = known.filter(([id]) => !avoid?.includes(id));
    const choice = others.length > 0 ? others : known;
    const [id, endpoint] = choice[Math.floor(Math.random() * choice.length)];
    return { id, endpoint };
  }

  /**
   * Says whether the daemon answered. An open report is tried once, since another follows it.
   * @param {Record<string, unknown>} report
   */
  async #report(report) {
    try {
      const { ignored: [one] = [] } = await this.#persist(performance.now() + (report.open ? 0 : GRACE_MS), false, () => this.#call("/v1/reports", report, GRACE_MS));
      if (one && !NO_LOSS.includes(one.reason)) this.#options.warn(`capsync did not take a report: ${one.reason}: ${one.detail}`);
      return true;
    } catch (error) {
      if (!report.open || !(error instanceof DownError)) this.#options.warn(`capsync did not take a report: ${error}`);
      return false;
    }
  }

  /**
   * Calls the daemon, and again while it is down, until `deadline`. A wait for room is spent only on the start of an outage.
   * @param {number} deadline @param {boolean} isWait @param {(left?: string) => Promise<Answer>} call A repeat is told the time that is left.
   */
  async #persist(deadline, isWait, call) {
    for (let left; ; await sleep(RETRY_PAUSE_MS)) {
      try {
        return await call(left);
      } catch (error) {
        if (!(error instanceof DownError)) throw error;
        const next = performance.now() + RETRY_PAUSE_MS;
        this.#downSince ??= performance.now();
        if (next >= deadline || (isWait && next >= this.#downSince + GRACE_MS)) throw error;
        left = `${Math.round(deadline - next)}ms`;
      }
    }
  }

  /** @param {string} path @param {object} fields @param {number} timeout @param {AbortSignal} [signal] */
  async #call(path, fields, timeout, signal) {
    const { token, ca } = this.#options;
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const transport = this.#base.startsWith("https:") ? https : http;
    const request = transport.request(this.#base + path, { method: "POST", headers, ca, timeout, signal });
    request.on("timeout", () => request.destroy(new Error("timed out")));
    let status, body;
    try {
      /** @type {http.IncomingMessage} */
      const response = await new Promise((resolve, reject) => {
        request.on("response", resolve).on("error", reject).end(JSON.stringify(fields));
      });
      [status = 0, body] = [response.statusCode, await text(response)];
    } catch (cause) {
      signal?.throwIfAborted();
      if (Object(request.socket).authorizationError) throw new CapsyncError(`can't trust ${this.#base}: ${cause}`);
      throw new DownError(`no daemon answers at ${this.#base}: ${cause}`, { cause });
    }
    /** @type {Answer} */
    const answer = parseObject(body) ?? {};
    if (answer.error) throw new (status >= 500 ? DownError : status === 400 ? BadRequestError : CapsyncError)(answer.error);
    if (!answer.discovery_capacity_directive && !answer.ignored) {
      throw new CapsyncError(`${this.#base} answered, but not with capsync's JSON: check the address`);
    }
    this.#downSince = undefined;
    this.#warned = false;
    return answer;
  }
}
