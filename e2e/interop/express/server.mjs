// Usage: node server.mjs PORT LIMIT WINDOW_MS legacy|draft-6|draft-7|draft-8|both
import express from "express";
import { rateLimit } from "express-rate-limit";

const [port, limit, windowMs, mode] = process.argv.slice(2);
const standardHeaders = { legacy: false, both: "draft-8" }[mode] ?? mode;

express()
  .use(rateLimit({
    limit: Number(limit),
    windowMs: Number(windowMs),
    legacyHeaders: mode === "legacy" || mode === "both",
    standardHeaders,
  }))
  .get("/", (_, response) => response.send("ok"))
  .listen(Number(port), "127.0.0.1");
