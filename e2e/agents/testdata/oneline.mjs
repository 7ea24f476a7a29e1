// Makes one call for each line of input, with an SDK that has capsync's fetch. Run it with --expose-gc.

import process from "node:process";
import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { generateText, streamText } from "ai";
import { Capsync, CapsyncError } from "capsync";
import OpenAI from "openai";

/**
 * @typedef {object} Call
 * @property {string} address
 * @property {string} token
 * @property {Record<string, import("capsync").Endpoint>} endpoints
 * @property {string} service
 * @property {{wait?: string, priority?: number, caller?: string, reserve?: string}} options
 * @property {number} max_tokens
 * @property {boolean} stream
 * @property {"raw" | "global" | "openai" | "anthropic" | "ai"} sdk
 * @property {string} base_url
 * @property {string} key
 * @property {string} api
 * @property {string} prompt
 * @property {string} read
 * @property {boolean} no_retries
 * @property {number} timeout_ms
 * @property {number} cancel_ms
 * @property {import("capsync").Amounts | null} need
 * @property {string} method
 * @property {string} url
 * @property {Record<string, string>} headers
 * @property {string} body
 */
/** @typedef {(call: Call, fetch: typeof globalThis.fetch, signal: AbortSignal) => Promise<unknown>} Start Gives an answer, or a stream of events. */

const model = "gpt-4o";
// Where each API's answers and events keep their text.
const TEXTS = ["choices.0.message.content", "choices.0.delta.content", "choices.0.text", "output_text", "content.0.text", "data.0.embedding.0", "delta.text", "delta", "text"];

/** @param {unknown} answer */
function textOf(answer) {
  if (Object(answer).type === "error") throw Object(answer).error; // Vercel's SDK hands it on as an event
  const found = TEXTS.map((path) => path.split(".").reduce((value, step) => Object(value)[step], answer));
  return String(found.find((value) => typeof value === "string" || typeof value === "number") ?? "");
}

/** @param {Call} call */
const settings = (call) => ({ baseURL: call.base_url, apiKey: call.key, maxRetries: call.no_retries ? 0 : undefined, timeout: call.timeout_ms || undefined });
const account = { organization: "private-organization", project: "private-project" };

/** @type {Record<Call["sdk"], Start>} */
const starts = {
  async raw({ url, method, headers, body }, fetch) {
    const response = await fetch(new Request(url, { method, headers, body: body || undefined }));
    return { text: await response.text() };
  },
  async global(call, fetch, signal) {
    const before = globalThis.fetch;
    globalThis.fetch = fetch;
    return starts.raw(call, fetch, signal).finally(() => (globalThis.fetch = before));
  },
  async openai(call, fetch, signal) {
    const ai = new OpenAI({ ...settings(call), ...account, fetch });
    const { prompt, max_tokens, stream } = call;
    if (call.api === "completions") return ai.completions.create({ model, prompt, max_tokens, stream });
    if (call.api === "responses") return ai.responses.create({ model, input: prompt, max_output_tokens: max_tokens, stream });
    if (call.api === "files") return { text: (await ai.files.create({ file: new File([prompt], "a.txt"), purpose: "batch" })).id };
    if (call.api === "embeddings") return ai.embeddings.create({ model, input: prompt });
    return ai.chat.completions.create({ model, messages: [{ role: "user", content: prompt }], max_tokens, stream }, { signal });
  },
  async anthropic(call, fetch, signal) {
    const { prompt, max_tokens, stream } = call;
    return new Anthropic({ ...settings(call), fetch }).messages.create({ model, messages: [{ role: "user", content: prompt }], max_tokens, stream }, { signal });
  },
  async ai(call, fetch, abortSignal) {
    const { baseURL, apiKey, maxRetries, timeout } = settings(call);
    const provider = createOpenAI({ baseURL, apiKey, ...account, fetch });
    const request = { model: provider.chat(model), prompt: call.prompt, maxOutputTokens: call.max_tokens, maxRetries, timeout, abortSignal };
    if (!call.stream) return { text: (await generateText(request)).text };
    return streamText({ ...request, onError() {} }).fullStream;
  },
};

/** @type {unknown[]} */
const kept = [];

/** @param {Capsync} capsync @param {Call} call */
async function run(capsync, call) {
  const fetch = capsync.fetch({ service: call.service, ...call.options, need: () => call.need ?? undefined });
  const controller = new AbortController();
  if (call.cancel_ms) setTimeout(() => controller.abort(), call.cancel_ms);
  const answer = await starts[call.sdk](call, fetch, controller.signal);
  if (!call.stream) return textOf(answer);
  if (call.read === "keep") return String(kept.push(answer));
  // Vercel's SDK gives its stream before it has sent anything, and has no way but the signal to close it.
  if (call.read === "drop" && call.sdk !== "ai") return "";
  if (call.read === "close" && call.sdk !== "ai") {
    Object(answer).controller.abort();
    return "";
  }
  let text = "";
  for await (const event of /** @type {AsyncIterable<unknown>} */ (answer)) {
    text += textOf(event);
    if (!call.read || !text) continue;
    if (call.read !== "drop") controller.abort();
    break;
  }
  return text;
}

/** @type {Map<string, Capsync>} */
const clients = new Map();
const outcome = { text: "", error: "", log: "" };
let collecting;

for await (const line of createInterface({ input: process.stdin })) {
  clearInterval(collecting);
  /** @type {Call} */
  const call = JSON.parse(line);
  const { address, token, endpoints } = call;
  const capsync = clients.get(address) ?? new Capsync({ address, token, endpoints, warn: (message) => (outcome.log += message) });
  clients.set(address, capsync);
  outcome.text = outcome.error = outcome.log = "";
  try {
    outcome.text = await run(capsync, call);
  } catch (error) {
    outcome.error = error instanceof Error ? String(error) : JSON.stringify(error);
    // An error of capsync's own must reach the caller as itself.
    if (/has no room|sendWhenDown/.test(outcome.error) && !(error instanceof CapsyncError)) outcome.error = "the SDK has wrapped capsync's error";
  }
  if (call.read === "drop") collecting = setInterval(() => globalThis.gc?.(), 200).unref();
  process.stdout.write(JSON.stringify(outcome) + "\n");
}
