// Reads a response's body as it passes, for what the call used and how it ended.

import { Buffer } from "node:buffer";
import { TextDecoder } from "node:util";
import { fieldsOf, parseObject, tokens, walk } from "./model.js";

// This bounds what is kept of a body, or of one line of a stream. A call with more keeps its estimate.
const MAX_PENDING = 16 << 20;
const LAST_EVENTS = new Set(["message_stop", "response.completed", "response.incomplete"]);
const ERROR_EVENTS = new Set(["error", "response.failed"]);
const OUTPUT_KEYS = new Set(["delta", "content", "text", "arguments", "partial_json", "thinking", "reasoning_content"]);

export class Meter {
  /** The last event has come, or all of a body that is no stream. */
  complete = false;
  /** An event has said that the call failed. */
  failed = false;
  /** The body is a stream of events. */
  stream;
  #readable;
  #stored;
  #decoder = new TextDecoder();
  #pending = "";
  /** @type {Record<string, number | undefined>} */
  #usage = {};
  #outputBytes = 0;

  /** @param {string} contentType @param {(id: string) => void} stored Told the ids of a response that its endpoint has stored, and of its items. */
  constructor(contentType, stored) {
    this.stream = /^text\/event-stream/i.test(contentType);
    this.#readable = this.stream || /json/i.test(contentType);
    this.#stored = stored;
  }

  /** @param {Uint8Array} chunk */
  write(chunk) {
    if (!this.#readable) return;
    const text = this.#decoder.decode(chunk, { stream: true });
    for (const part of this.stream ? text.split(/(?<=\n)/) : [text]) {
      if (this.#pending.length < MAX_PENDING) this.#pending += part;
      if (!this.stream || !part.endsWith("\n")) continue;
      if (this.#pending.startsWith("data:")) {
        const data = this.#pending.slice("data:".length).trim();
        this.complete ||= data === "[DONE]";
        this.#read(parseObject(data) ?? {});
      }
      this.#pending = "";
    }
  }

  /**
   * Gives what the response counted, and else the estimated input and the output seen. Call it once, at the end.
   * @param {Record<string, number | undefined>} need
   * @returns {Record<string, number> | undefined}
   */
  finish(need) {
    if (!this.stream) {
      const answer = parseObject(this.#pending);
      if (!answer) return undefined;
      this.complete = true;
      this.#read(answer);
    }
    const usage = this.#usage;
    const counted = usage.prompt_tokens ?? usage.input_tokens;
    const input = counted ?? need.input_tokens;
    // An answer that is no stream may say nothing of the work, as when that goes on in the background.
    if (input === undefined || (!this.stream && counted === undefined && !this.#outputBytes)) return undefined;
    const output = usage.completion_tokens ?? usage.output_tokens ?? tokens(this.#outputBytes);
    if (usage.total_tokens !== undefined && counted !== undefined) {
      // Some vendors count reasoning only in the total. Beside a total, cached input is part of the prompt.
      return { input_tokens: input, output_tokens: Math.max(output, usage.total_tokens - input) };
    }
    const cached = usage.cache_read_input_tokens;
    return { input_tokens: input + (usage.cache_creation_input_tokens ?? 0), output_tokens: output, ...(cached ? { cached_input_tokens: cached } : {}) };
  }

  /** @param {import("./model.js").Fields} answer An answer, or one event of a stream. */
  #read(answer) {
    const type = typeof answer.type === "string" ? answer.type : "";
    this.complete ||= LAST_EVENTS.has(type);
    this.failed ||= Boolean(answer.error) || ERROR_EVENTS.has(type);
    for (const { id, usage, output } of [answer.message, answer.response, answer].map(fieldsOf)) {
      for (const [name, n] of Object.entries(fieldsOf(usage))) {
        const placeholder = name === "output_tokens" && type === "message_start";
        if (typeof n === "number" && n >= 0 && !placeholder) this.#usage[name] = n;
      }
      if (typeof id !== "string" || !id.startsWith("resp_")) continue;
      for (const item of [{ id }, output].flat().map(fieldsOf)) if (typeof item.id === "string") this.#stored(item.id);
    }
    if (!this.stream && Object.keys(this.#usage).length > 0) return; // embeddings may be millions of numbers
    walk(answer, (value, key) => {
      if (typeof value === "string" && OUTPUT_KEYS.has(key)) this.#outputBytes += Buffer.byteLength(value);
      return true;
    });
  }
}
