// Reports one request to one endpoint, from its grant until its body is read or closed.

import { Buffer } from "node:buffer";
import { clearInterval, setInterval } from "node:timers";
import { Meter } from "./meter.js";
import { readOutcome } from "./outcome.js";

/**
 * @typedef {object} Place Where a call may go.
 * @property {string} id
 * @property {import("./capsync.js").Endpoint} endpoint
 * @property {string} [reservation]
 * @property {(report: {status: number}) => Promise<boolean>} report Says whether the daemon answered.
 * @property {number} [renewMs] Absent if the daemon takes no open reports.
 */
/** @typedef {{status: number, headers?: Record<string, string>, body?: string, used?: object, unsent?: boolean, inconclusive?: boolean}} Report */

const HAS_WAIT_IN_BODY = new Set([429, 503, 529]);
const REFUSAL_BYTES = 2048;
// An idle process may never collect a body that was dropped. This is five minutes at the default reserve.
const MAX_UNREAD_RENEWALS = 30;

/** @type {FinalizationRegistry<() => Promise<void>>} */
const dropped = new FinalizationRegistry((cancel) => void cancel());

export class Call {
  #place;
  #signal;
  #failed;
  #aborted;
  #cancelled = false;
  #timer;
  /** @type {Report} What the daemon is yet to hear. */
  #report = { status: 0 };
  /** The reports so far, each sent after the one before. */
  #reported = Promise.resolve();
  #ended = false;
  /** @type {(() => void) | undefined} */
  #beforeRenewal;
  /** @type {(() => Promise<void>) | undefined} */
  #interrupted;

  /** @param {Place} place @param {import("./endpoint.js").Outgoing} request @param {() => void} failed Told of an ending that an SDK may retry. */
  constructor(place, { signal, headers }, failed) {
    this.#place = place;
    this.#signal = signal;
    this.#failed = failed;
    this.#aborted = () => {
      const sdkTimeout = !this.#report.status && headers.has("x-stainless-lang") && isSdkTimeout(signal?.reason);
      this.#cancelled = !sdkTimeout && signal?.reason?.name !== "TimeoutError";
      void this.#interrupted?.();
    };
    signal?.addEventListener("abort", this.#aborted);
    if (signal?.aborted) this.#aborted();
    if (place.renewMs) this.#timer = setInterval(() => this.#renew(), place.renewMs).unref();
  }

  /**
   * Ends a call that got no response, and says whether its request never left.
   * @param {unknown} error @param {boolean} redirected
   */
  async unanswered(error, redirected) {
    const { unsent = false, inconclusive } = readOutcome(error);
    await this.#end({ unsent: unsent && !redirected, inconclusive: this.#signal?.aborted ? this.#cancelled : inconclusive });
    return unsent && !redirected;
  }

  /**
   * Gives a successful response a body that ends the call, and ends any other call at once.
   * @param {Response} response @param {Record<string, number>} need @param {(id: string) => void} stored
   */
  async answered(response, need, stored) {
    const { body, status, headers } = response;
    this.#report = readOutcome(response);
    if (body && response.ok) {
      const meter = new Meter(headers.get("content-type") ?? "", stored);
      if (meter.stream) this.#renew();
      return withBody(response, this.#watch(body.getReader(), meter, need));
    }
    if (!body || !HAS_WAIT_IN_BODY.has(status)) {
      await this.#end({});
      return response;
    }
    const [ours, theirs] = body.tee();
    await this.#end({ body: await beginning(ours) });
    return withBody(response, theirs);
  }

  /** @param {ReadableStreamDefaultReader<Uint8Array>} reader @param {Meter} meter @param {Record<string, number>} need */
  #watch(reader, meter, need) {
    /** @param {"read" | "cancelled" | "broken"} how */
    const finish = async (how) => {
      if (this.#ended) return this.#reported;
      const used = meter.finish(need);
      if (meter.failed) return this.#end({ status: 502 });
      if (meter.complete || how === "read") return this.#end({ used });
      // An answer that is no stream was made whole, whether it is read or not.
      return this.#end(how === "cancelled" ? { used, inconclusive: meter.stream } : { status: 0 });
    };
    const interrupted = () => finish(this.#cancelled ? "cancelled" : "broken");
    this.#interrupted = interrupted;
    /** @type {number | undefined} Undefined while a read waits. */
    let unread = 0;
    this.#beforeRenewal = () => {
      if (unread !== undefined && ++unread > MAX_UNREAD_RENEWALS) void finish("cancelled");
    };
    const read = async () => {
      unread = undefined;
      const { value } = await reader.read().catch(async (error) => {
        await interrupted();
        throw error;
      });
      unread = 0;
      if (value) meter.write(value);
      if (!value || meter.complete || meter.failed) await finish("read");
      return value;
    };
    // A body that has failed can't be cancelled, and needn't be.
    const cancel = async () => void (await Promise.allSettled([finish("cancelled"), reader.cancel()]));
    return onDemand(read, cancel);
  }

  #renew() {
    this.#beforeRenewal?.();
    if (this.#ended || !this.#place.renewMs) return;
    this.#reported = this.#reported.then(async () => {
      const pending = this.#report;
      const open = { ...pending, open: true };
      if (await this.#place.report(open)) delete pending.headers;
    });
  }

  /** @param {Partial<Report>} ending */
  #end(ending) {
    this.#ended = true;
    clearInterval(this.#timer);
    this.#signal?.removeEventListener("abort", this.#aborted);
    const { status, inconclusive } = { ...this.#report, ...ending };
    if (!inconclusive && (status === 0 || status === 408 || status >= 500)) this.#failed();
    this.#reported = this.#reported.then(async () => void (await this.#place.report({ ...this.#report, ...ending })));
    return this.#reported;
  }
}

/**
 * OpenAI's and Anthropic's SDKs abort with no reason, for their time-out as for their caller. Only the stack tells
 * the two apart: their own timer calls abort directly, and their caller's signal does so through an event.
 * It must be read at once, since fetch overwrites it.
 * @param {unknown} reason
 */
function isSdkTimeout(reason) {
  const stack = String(Object(reason).stack);
  return stack.includes("listOnTimeout") && !stack.includes("dispatchEvent");
}

/**
 * Makes a stream that reads only when it is read, and is cancelled if it is collected.
 * It is a function of its own so that `read` and `cancel` can't hold on to the stream.
 * @param {() => Promise<Uint8Array | undefined>} read @param {() => Promise<void>} cancel
 */
function onDemand(read, cancel) {
  /** @param {ReadableStreamDefaultController<Uint8Array>} controller */
  const pull = async (controller) => {
    const chunk = await read();
    if (chunk) controller.enqueue(chunk);
    else controller.close();
  };
  const stream = new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
  dropped.register(stream, cancel);
  return stream;
}

/** @param {Response} response @param {ReadableStream<Uint8Array>} body */
function withBody({ status, statusText, headers, url }, body) {
  return Object.defineProperty(new Response(body, { status, statusText, headers }), "url", { value: url });
}

/** @param {ReadableStream<Uint8Array>} branch One of a tee, whose cancellation waits for the other's. */
async function beginning(branch) {
  const reader = branch.getReader();
  let bytes = Buffer.alloc(0);
  while (bytes.length < REFUSAL_BYTES) {
    const { value } = await reader.read().catch(() => ({ value: undefined })); // the SDK hears of a broken body from its branch
    if (!value) break;
    bytes = Buffer.concat([bytes, value]);
  }
  reader.cancel().catch(() => {});
  return bytes.toString("utf8", 0, REFUSAL_BYTES);
}
