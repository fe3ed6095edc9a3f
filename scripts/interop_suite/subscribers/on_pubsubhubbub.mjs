// A subscriber on pubsubhubbub from npm.
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";

/** @typedef {{feed: Buffer, headers: Record<string, string | undefined>}} Delivery */

// Unlike import, require looks in NODE_PATH.
const { createServer } = createRequire(import.meta.url)("pubsubhubbub");
const [port, hub, topic] = process.argv.slice(2);
const subscriber = createServer({ callbackUrl: `http://127.0.0.1:${port}/`, secret: randomUUID() });

subscriber.on("listen", () => subscriber.subscribe(topic, hub));
subscriber.on("feed", (/** @type {Delivery} */ { feed, headers }) => {
  console.log(`accepted ${headers["x-hub-signature"]?.split("=")[0]} ${feed}`);
});
subscriber.listen(Number(port), "127.0.0.1");
