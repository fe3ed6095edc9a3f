// Code that reads a feed, to be copied. The URLs hold no quote, backslash or dollar, so they are text in each language.

/**
 * @typedef {object} Target
 * @property {string} feed
 * @property {string} stream The URL of the hub's streams.
 * @property {string} hub The URL of its endpoint.
 * @property {boolean} needsKey
 */

/** @type {Record<string, (target: Target) => string>} */
export const snippets = {
  url: ({ feed }) => feed,

  curl: ({ feed, stream, needsKey }) => `curl -N -G '${stream}' \\
${needsKey ? `  -H "Authorization: Bearer $HUB_KEY" \\\n` : ""}  --data-urlencode 'topic=${feed}'`,

  webhook: ({ feed, hub, needsKey }) => `curl -i '${hub}' -d hub.mode=subscribe -d hub.renew=auto \\
${needsKey ? `  -H "Authorization: Bearer $HUB_KEY" \\\n` : ""}  --data-urlencode 'hub.topic=${feed}' \\
  --data-urlencode "hub.callback=$YOUR_CALLBACK_URL" \\
  --data-urlencode "hub.secret=$YOUR_SECRET"`,

  python: ({ feed, stream, needsKey }) => `import http.client, json, ${needsKey ? "os, " : ""}time, urllib.error, urllib.parse, urllib.request

feed = "${feed}"
url = "${stream}?" + urllib.parse.urlencode({"topic": feed})
headers = ${needsKey ? `{"Authorization": "Bearer " + os.environ["HUB_KEY"]}` : "{}"}

while True:
    try:
        fields = {}
        for line in urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60):
            name, _, value = line.decode().rstrip("\\n").partition(": ")
            fields[name] = fields.get(name, "") + value
            if line != b"\\n":
                continue
            if "data" in fields and "event" not in fields:
                observation = json.loads(fields["data"])
                stream = observation.get("Datastream") or observation["MultiDatastream"]
                print(stream["name"], observation["result"], flush=True)
            if "id" in fields:
                headers["Last-Event-ID"] = fields["id"]
            fields = {}
    except urllib.error.HTTPError as error:
        if error.code < 500 and error.code != 429:
            raise SystemExit(error.read().decode())
    except (OSError, http.client.HTTPException):
        pass
    time.sleep(2)`,

  javascript: ({ feed, stream, needsKey }) => `// For a page whose origin is in the hub's HUB_CORS_ORIGINS.
const query = new URLSearchParams({
  topic: "${feed}",
  hello: true,${needsKey ? `\n  token: "YOUR KEY",` : ""}
});

function follow() {
  const source = new EventSource("${stream}?" + query);
  source.addEventListener("hello", (event) => query.set("since", event.lastEventId));
  source.addEventListener("denied", () => source.close());
  source.onmessage = (event) => {
    query.set("since", event.lastEventId);
    console.log(JSON.parse(event.data));
  };
  // The browser gives up when a proxy answers for a hub that is restarting.
  source.onerror = () => source.readyState === EventSource.CLOSED && setTimeout(follow, 2000);
}
follow();`,
};
