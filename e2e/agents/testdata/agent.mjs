// Makes one call with the openai SDK for each line of input.

import process from "node:process";
import { createInterface } from "node:readline";
import { Capsync } from "capsync";
import OpenAI from "openai";

/** @type {Map<string, Capsync>} */
const clients = new Map();
const outcome = { text: "", error: "", log: "" };

for await (const line of createInterface({ input: process.stdin })) {
  const { address, token, endpoints, fail_when_down: failWhenDown, send_when_down: sendWhenDown, ...call } = JSON.parse(line);
  const { service, tokens, usd, cost, max_tokens, stream, options } = call;
  const capsync = clients.get(address) ?? new Capsync({ address, token, endpoints, failWhenDown, sendWhenDown, warn: (message) => (outcome.log += message) });
  clients.set(address, capsync);
  outcome.text = outcome.error = outcome.log = "";
  try {
    const grant = await capsync.acquire({ service, need: { requests: 1, tokens, ...(usd && { usd }) }, ...options });
    const ai = new OpenAI({ baseURL: grant.url, apiKey: grant.key || "none", maxRetries: 0 });
    /** @type {OpenAI.ChatCompletionCreateParamsNonStreaming} */
    const request = { model: "gpt-4o", messages: [{ role: "user", content: "ping" }], max_tokens };
    if (stream) {
      const { data, response } = await grant.track(ai.chat.completions.create({ ...request, stream: true }).withResponse());
      for await (const chunk of data) outcome.text += chunk.choices[0].delta.content;
      if (cost) await grant.done(response, { usd: cost });
    } else {
      const { data } = await grant.track(ai.chat.completions.create(request).withResponse());
      outcome.text += data.choices[0].message.content;
    }
  } catch (error) {
    outcome.error = String(error);
  }
  process.stdout.write(JSON.stringify(outcome) + "\n");
}
