// Makes one call for each line of input, with the library that it names, or makes the mistake that it names.
/* global AbortController, AbortSignal, fetch, setTimeout */

import process from "node:process";
import { createInterface } from "node:readline";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { BedrockRuntimeClient, InvokeModelCommand } from "@aws-sdk/client-bedrock-runtime";
import { request } from "@octokit/request";
import { generateText } from "ai";
import axios from "axios";
import { Capsync } from "capsync";
import OpenAI from "openai";

/** @param {string} baseURL @param {number} timeout @param {AbortSignal} signal */
const complete = (baseURL, timeout, signal) =>
  new OpenAI({ baseURL, apiKey: "none", maxRetries: 0, timeout }).chat.completions.create({ model: "gpt-4o", messages: [] }, { signal });

/** @param {number} timeout @param {AbortSignal} signal */
const either = (timeout, signal) => (timeout < 1000 ? AbortSignal.timeout(timeout) : signal);

/** @param {string} baseURL @param {AbortSignal} abortSignal @param {number} maxRetries */
const generate = (baseURL, abortSignal, maxRetries) =>
  generateText({ model: createOpenAICompatible({ name: "mock", baseURL })("gpt-4o"), prompt: "ping", maxRetries, abortSignal });

/** @type {Record<string, (url: string, timeout: number, signal: AbortSignal) => PromiseLike<unknown>>} */
const libraries = {
  fetch: (url, timeout, signal) => fetch(url, { signal: either(timeout, signal) }),
  openai: (url, timeout, signal) => complete(url, timeout, signal).withResponse(),
  axios: (url, timeout, signal) => axios.post(url, {}, { timeout, signal }),
  octokit: (baseUrl, timeout, signal) => request("GET /user", { baseUrl, request: { signal: either(timeout, signal) } }),
  ai: (url, timeout, signal) => generate(url, either(timeout, signal), 0),
  "ai, after its retries": (url, _, signal) => generate(url, signal, 1),
  aws(endpoint, requestTimeout, abortSignal) {
    const credentials = { accessKeyId: "none", secretAccessKey: "none" };
    const config = { endpoint, credentials, region: "us-east-1", defaultsMode: /** @type {const} */ ("standard"), maxAttempts: 1 };
    const bedrock = new BedrockRuntimeClient({ ...config, requestHandler: { requestTimeout } });
    return bedrock.send(new InvokeModelCommand({ modelId: "m", body: "{}" }), { abortSignal });
  },
  "a parsed completion": complete,
  async "the caller's own error"(url) {
    await fetch(url);
    throw Object.assign(new Error("what a web framework turns into an answer"), { status: 500 });
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { address, token, service, library } = JSON.parse(line);
  const grant = await new Capsync({ address, token }).acquire({ service, need: { requests: 1 } });
  const caller = new AbortController();
  if (service === "cancelled") setTimeout(() => caller.abort(), 500);
  // The test reads the report.
  await grant.track(libraries[library](grant.url, service === "silent" ? 500 : 60_000, caller.signal)).catch(() => {});
  process.stdout.write("{}\n");
}
