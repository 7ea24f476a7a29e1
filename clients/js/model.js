// Reads a call to a model: what it needs, which conversation it is part of, and whether any endpoint can serve it.
// The clients for Python and Go have the same rules, and e2e/agents holds all three to them.

import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";

/** @typedef {Record<string, unknown>} Fields */

const BYTES_PER_TOKEN = 4;
// This stands for an image or a file, whose base64 is no measure of its tokens.
const MEDIA_BYTES = 1600 * BYTES_PER_TOKEN;
const DEFAULT_OUTPUT = 1024;
// Anthropic doesn't charge max_tokens, and a need of its usual 64,000 would never fit.
const MAX_MESSAGES_OUTPUT = 4096;
// An SDK may add to its base URL, as Azure's adds a deployment. A thread's messages are no call to a model.
const MODEL_PATH = /^(?:[^?]*\/(?:v1|openai|deployments\/[^/?]+))?\/+(chat\/completions|completions|responses|messages|embeddings)(?:\?|$)/;
const BASE64 = /^(data:[^,]{0,100},)?[A-Za-z0-9+/_-]{256}/;
const IMAGE_TYPES = new Set(["image", "image_url", "input_image"]);
const STORED = new Set(["conversation", "container", "file_id", "file_ids", "vector_store_ids"]);
// A caller moves its cache_control from turn to turn, and may then spell the same text another way.
const NOT_HASHED = new Set(["type", "role", "cache_control"]);

/** @param {unknown} value @returns {value is Fields} */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @param {unknown} value @returns {Fields} */
export const fieldsOf = (value) => (isObject(value) ? value : {});

/** @param {number} bytes */
export const tokens = (bytes) => Math.ceil(bytes / BYTES_PER_TOKEN);

/** @param {string} text @returns {Fields | undefined} */
export function parseObject(text) {
  try {
    const value = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/**
 * Visits a JSON value and all within it, depth first and by sorted key. An array's items have the array's key.
 * It doesn't enter a value for which `visit` gives false.
 * @param {unknown} value @param {(value: unknown, key: string) => boolean} visit
 */
export function walk(value, visit, key = "") {
  if (!visit(value, key)) return;
  if (Array.isArray(value)) for (const item of value) walk(item, visit, key);
  else if (isObject(value)) for (const name of Object.keys(value).sort()) walk(value[name], visit, name);
}

/**
 * Gives the kind of a call that any endpoint can serve, such as "embeddings".
 * @param {string} method @param {string} rest What follows the endpoint's URL.
 */
export const modelCall = (method, rest) => (method === "POST" ? MODEL_PATH.exec(rest)?.[1] : undefined);

/**
 * @param {string | undefined} kind @param {Fields | undefined} body @param {number} length Counts only for a body that is no JSON object.
 * @returns {Record<string, number>}
 */
export function estimate(kind, body, length) {
  const need = { requests: 1, input_tokens: tokens(body ? promptBytes(body) : length) };
  if (kind === "embeddings") return need;
  /** @param {string} key */
  const positive = (key) => (typeof body?.[key] === "number" ? Math.max(body[key], 0) : 0);
  const each = positive("max_completion_tokens") || positive("max_tokens") || positive("max_output_tokens") || DEFAULT_OUTPUT;
  return { ...need, output_tokens: Math.min(each * (positive("n") || 1), kind === "messages" ? MAX_MESSAGES_OUTPUT : Infinity) };
}

/** @param {Fields} body */
function promptBytes(body) {
  let size = 0;
  walk(body, (value) => {
    const { type } = fieldsOf(value);
    if (typeof type === "string" && IMAGE_TYPES.has(type)) {
      size += MEDIA_BYTES;
      return false;
    }
    if (typeof value === "number") size += BYTES_PER_TOKEN; // an input may be a list of token ids
    if (typeof value === "string") size += Math.min(Buffer.byteLength(value), BASE64.test(value) ? MEDIA_BYTES : Infinity);
    if (isObject(value)) size += Buffer.byteLength(Object.keys(value).join(""));
    return true;
  });
  return size;
}

/**
 * Names a request's conversation by a hash of what all its turns begin with.
 * @param {Fields} body
 * @returns {{session?: string, first_turn?: true}}
 */
export function session({ messages, input, system, instructions, prompt_cache_key: cacheKey }) {
  const turns = [messages, input].find(Array.isArray) ?? (typeof input === "string" ? [input] : []);
  const opening = turns.slice(0, turns.findIndex((turn) => fieldsOf(turn).role === "user") + 1 || turns.length);
  const keyed = typeof cacheKey === "string" && cacheKey !== "";
  if (!keyed && turns.length === 0) return {};
  const hash = createHash("sha256");
  walk(keyed ? cacheKey : [system, instructions, opening], (value, key) => {
    if (NOT_HASHED.has(key)) return false;
    if (typeof value === "string") hash.update(`${value}\n`);
    return true;
  });
  const first = turns.length > 0 && opening.length === turns.length;
  return { session: hash.digest("hex").slice(0, 32), ...(first && { first_turn: true }) };
}

/**
 * Gives the ids of the earlier answers that a request sends by reference, as Vercel's SDK does.
 * @param {Fields | undefined} body
 */
export function itemIds(body) {
  const items = Array.isArray(body?.input) ? body.input.map(fieldsOf) : [];
  return items.filter(({ type }) => type === "item_reference" || type === "reasoning").map(({ id }) => id);
}

/**
 * Says whether a request names a file, or something else that only one endpoint has.
 * @param {Fields | undefined} body
 */
export function refersToStored(body) {
  let found = false;
  walk(body, (value, key) => {
    const id = isObject(value) ? value.id : value;
    found ||= (STORED.has(key) || (key === "prompt" && id !== value)) && typeof id === "string" && id !== "";
    // Metadata, a tool's schema, and what a model has passed to a tool, may use these names.
    const { type } = fieldsOf(value);
    return key !== "metadata" && key !== "properties" && !(typeof type === "string" && type.endsWith("tool_use"));
  });
  return found;
}
