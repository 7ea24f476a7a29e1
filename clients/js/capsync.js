// Ask a capsync daemon for room before a call, and report what came back.
// This uses node:http, since Node's fetch gives up on a wait after five minutes.

import http from "node:http";
import https from "node:https";
import { performance } from "node:perf_hooks";
import process from "node:process";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";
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
 * @property {AbortSignal} [signal] Gives up the place in the queue.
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
 * @property {{action: string, until?: string}} [discovery_capacity_directive]
 * @property {{reason: string, detail?: string}[]} [ignored]
 */

// How long the daemon may take beyond a wait before it counts as down, and how long it then has to come back.
const GRACE_MS = 5000;
const RETRY_PAUSE_MS = 100;
/** @type {Record<string, number>} */
const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
// A delayed report still arrives, and one that its service doesn't take has ended the reservation.
const NO_LOSS = ["delayed", "reports_off"];

/** No grant was given, so nothing should be sent. */
export class CapsyncError extends Error {}

/** The daemon did not answer, or is stopping. */
export class DownError extends CapsyncError {}

/** The need did not fit within its wait. If it never could, `largest` has the most that can. */
export class NoRoomError extends CapsyncError {
  /** @param {string} service @param {Answer} answer */
  constructor(service, { discovery_capacity_directive: directive, largest }) {
    const most = largest ? `, and the most that could fit is ${JSON.stringify(largest)}` : "";
    super(`"${service}" has no room: capsync says "${directive?.action}"${most}`);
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
   * @param {string} [reservation] @param {(report: object) => Promise<void>} [report]
   */
  constructor(id, { url, key }, reservation, report) {
    this.id = id;
    this.url = url;
    /** Undefined while the daemon is down. */
    this.reservation = reservation;
    this.#key = key;
    this.#report = reservation ? report : undefined;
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
    await this.#report?.({ reservation: this.reservation, ...readOutcome(outcome), used });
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
    const token = (options.token ?? process.env.CAPSYNC_TOKEN ?? "").trim();
    this.#options = { ...options, token, warn: options.warn ?? process.emitWarning };
  }

  /**
   * Waits for room, or rejects with a CapsyncError.
   * @param {Task} task
   * @returns {Promise<Grant>}
   */
  async acquire({ signal, ...task }) {
    const { service } = task;
    let answer;
    try {
      answer = await this.#ask("/v1/route", task, waitMs(task), signal);
    } catch (error) {
      if (!(error instanceof DownError)) throw error;
      return this.#fallBack(service, error);
    }
    this.#budget.set(service, answer.budget);
    const { reservation, grants } = answer;
    if (!grants?.length) throw new NoRoomError(service, answer);
    const [{ resource_id: id, address, url = `http://${address}` }] = grants;
    const endpoint = this.#endpoints.size > 0 ? this.#endpoints.get(id) : { url, key: "" };
    if (endpoint?.url.replace(/\/+$/, "") !== url.replace(/\/+$/, "")) {
      if (reservation) await this.#report({ reservation, status: 0, unsent: true, inconclusive: true });
      const granted = `${JSON.stringify(id)} at ${JSON.stringify(url)}`;
      throw new CapsyncError(`capsync granted ${granted}, which is not among this client's endpoints`);
    }
    this.#granted.set(service, (this.#granted.get(service) ?? new Map()).set(id, endpoint));
    return new Grant(id, endpoint, reservation, (report) => this.#report(report));
  }

  /** @param {string} service @param {DownError} error */
  #fallBack(service, error) {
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
    return new Grant(...known[Math.floor(Math.random() * known.length)]);
  }

  /** @param {object} report */
  async #report(report) {
    const problem = await this.#ask("/v1/reports", report, GRACE_MS).then(
      ({ ignored: [one] = [] }) => one && !NO_LOSS.includes(one.reason) && `${one.reason}: ${one.detail}`,
      String,
    );
    if (problem) this.#options.warn(`capsync did not take a report: ${problem}`);
  }

  /**
   * Calls the daemon, and again while it is down, for up to `patienceMs`.
   * @param {string} path @param {{wait?: string}} fields @param {number} patienceMs @param {AbortSignal} [signal]
   */
  async #ask(path, fields, patienceMs, signal) {
    const deadline = performance.now() + patienceMs;
    for (;;) {
      try {
        return await this.#call(path, fields, waitMs(fields) + GRACE_MS, signal);
      } catch (error) {
        if (!(error instanceof DownError)) throw error;
        const next = performance.now() + RETRY_PAUSE_MS;
        this.#downSince ??= performance.now();
        // A wait is spent only on the start of an outage, and goes on where it stopped.
        if (next >= deadline || (fields.wait && next >= this.#downSince + GRACE_MS)) throw error;
        if (fields.wait) fields = { ...fields, wait: `${Math.round(deadline - next)}ms` };
      }
      await sleep(RETRY_PAUSE_MS);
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
    const answer = parse(body);
    if (answer.error) throw new (status >= 500 ? DownError : CapsyncError)(answer.error);
    if (!answer.discovery_capacity_directive && !answer.ignored) {
      throw new CapsyncError(`${this.#base} answered, but not with capsync's JSON: check the address`);
    }
    this.#downSince = undefined;
    this.#warned = false;
    return answer;
  }
}

/** @param {{wait?: string}} fields */
function waitMs({ wait }) {
  const parts = [...String(wait).matchAll(/(\d*\.?\d+)(ms|s|m|h)/g)]; // the daemon refuses a bad one
  return parts.reduce((sum, [, number, unit]) => sum + Number(number) * MILLISECONDS[unit], 0);
}

/** @param {string} body @returns {Answer} */
function parse(body) {
  try {
    return JSON.parse(body) ?? {};
  } catch {
    return {};
  }
}
