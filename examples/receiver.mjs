// A WebSub receiver that prints each correctly signed delivery.
//
// Usage: CALLBACK=https://app.example.org/unguessable SECRET=... node receiver.mjs PORT

import { createHmac, timingSafeEqual } from "node:crypto";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";

const CALLBACK = new URL(required("CALLBACK"));
const SECRET = required("SECRET");
const MAX_BODY_BYTES = 16 * 1024 * 1024;

/** @param {string} name */
function required(name) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set`);
  return value;
}

/**
 * @param {Buffer} body
 * @param {string} signature
 */
function isSigned(body, signature) {
  const digest = createHmac("sha256", SECRET).update(body).digest("hex");
  const expected = Buffer.from(`sha256=${digest}`);
  const given = Buffer.from(signature);
  // The time that === takes would tell how much of a guess is right.
  return given.length === expected.length && timingSafeEqual(given, expected);
}

/**
 * @param {import("node:http").IncomingMessage} request
 * @returns {Promise<{status: number, text?: string}>}
 */
async function answer(request) {
  if (request.method === "GET") {
    const url = new URL(request.url ?? "/", CALLBACK);
    // Whoever knows the path can change or end the subscription.
    if (url.pathname !== CALLBACK.pathname) return { status: 404 };
    return { status: 200, text: url.searchParams.get("hub.challenge") ?? "" };
  }
  if (request.method !== "POST") return { status: 501 };

  const length = request.headers["content-length"];
  if (length === undefined) return { status: 411 };
  if (Number(length) > MAX_BODY_BYTES) return { status: 413 };
  // The signature is of the bytes as they came, so check it before parsing them.
  const body = await buffer(request);
  if (!isSigned(body, String(request.headers["x-hub-signature"]))) return { status: 403 };
  console.log(body.toString());
  return { status: 200 };
}

const server = createServer(async (request, response) => {
  try {
    const { status, text } = await answer(request);
    const headers = { "Content-Type": "text/plain", "X-Content-Type-Options": "nosniff" };
    response.writeHead(status, headers).end(text);
  } catch (error) {
    // A request that breaks off must not end the process.
    console.error(error);
    response.destroy();
  }
});
server.listen(Number(process.argv[2]), "127.0.0.1");
