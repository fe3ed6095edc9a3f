// Code that reads a topic, to be copied.

/**
 * @typedef {object} Target
 * @property {string} topic
 * @property {string} hub The URL of the hub's endpoint.
 * @property {string} base The URL below which it has its other routes.
 * @property {boolean} needsKey
 * @property {boolean} hasAlarm
 * @property {{callback: string, secret: string} | null} sample What the demo has ready.
 */

/**
 * @param {string} text
 * @returns {string} As one word of a shell.
 */
function word(text) {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

const KEY = '${HUB_KEY:?set it to your key}';

/**
 * @param {Target} target
 * @returns {string}
 */
function curlOptions({ needsKey }) {
  return needsKey ? `  -H "Authorization: Bearer ${KEY}" \\\n` : "";
}

/**
 * @param {Target} target
 * @returns {string}
 */
function pythonOpening({ topic, base, needsKey }) {
  return `hub = ${JSON.stringify(base)}
topic = ${JSON.stringify(topic)}
headers = ${needsKey ? '{"Authorization": "Bearer " + os.environ["HUB_KEY"]}' : "{}"}`;
}

/** @type {Record<string, (target: Target) => string>} */
export const snippets = {
  webhook(target) {
    const { topic, hub, hasAlarm, sample } = target;
    const callback = sample ? `\${CALLBACK:-${sample.callback}}` : "${CALLBACK:?set it to the URL of your server}";
    const secret = sample ? `\${SECRET:-${sample.secret}}` : "${SECRET:?set it to a secret of your own}";
    return `reply=$(curl --fail-with-body -sSi ${word(hub)} \\
  -d hub.mode=subscribe -d hub.renew=auto${hasAlarm ? " -d hub.history=latest" : ""} \\
${curlOptions(target)}  --data-urlencode ${word(`hub.topic=${topic}`)} \\
  --data-urlencode "hub.callback=${callback}" \\
  --data-urlencode "hub.secret=${secret}"
) && sleep 2 && reply=$(curl -sS "$(echo "$reply" | sed -n 's/^[Ll]ocation: //p' | tr -d '\\r')")
echo "$reply" && echo "$reply" | grep -Eq '"status":"(verified|pending)"'`;
  },

  curl: (target) => `curl --fail-with-body -sSNG ${word(`${target.base}/api/stream`)} -d status=true${target.hasAlarm ? " -d history=latest" : ""} \\
${curlOptions(target)}  --data-urlencode ${word(`topic=${target.topic}`)}`,

  python: (target) => `import http.client, json, ${target.needsKey ? "os, " : ""}sys, time, urllib.error, urllib.parse, urllib.request

${pythonOpening(target)}
url = hub + "/api/stream?" + urllib.parse.urlencode({"topic": topic, "status": "true"${target.hasAlarm ? ', "history": "latest"' : ""}})

while True:
    try:
        fields = {}
        for line in urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=60):
            name, _, value = line.decode().rstrip("\\n").partition(": ")
            fields[name] = fields.get(name, "") + value
            if line != b"\\n":
                continue
            if fields.get("event") in ("denied", "failed"):
                sys.exit(fields["data"])
            elif "event" in fields:  # A gap, or how the publisher is doing.
                print(fields["event"], fields["data"], file=sys.stderr)
            elif "data" in fields:
                print(json.loads(fields["data"]), flush=True)
            if "id" in fields:
                headers["Last-Event-ID"] = fields["id"]
            fields = {}
    except urllib.error.HTTPError as error:
        if error.code < 500 and error.code != 429:
            sys.exit(error.read().decode())
        print("retrying:", error, file=sys.stderr)
    except (OSError, http.client.HTTPException) as error:
        print("retrying:", error, file=sys.stderr)
    time.sleep(2)`,

  javascript: ({ topic, base, needsKey, hasAlarm }) => `// For Node, or for a page whose origin is in the hub's HUB_CORS_ORIGINS.
async function follow(onEvent${needsKey ? ", key" : ""}) {
  const query = new URLSearchParams({ topic: ${JSON.stringify(topic)}, status: true${hasAlarm ? ', history: "latest"' : ""} });
  const headers = ${needsKey ? '{ Authorization: "Bearer " + key }' : "{}"};
  for (; ; await new Promise((resolve) => setTimeout(resolve, 2000))) {
    try {
      const reply = await fetch(${JSON.stringify(`${base}/api/stream?`)} + query, { headers });
      if (reply.status >= 500 || reply.status === 429) throw new Error(await reply.text());
      if (!reply.ok) return console.error("refused:", await reply.text());
      const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let unread = "", chunk; !(chunk = await reader.read()).done; ) {
        const blocks = (unread + chunk.value).split("\\n\\n");
        unread = blocks.pop();
        for (const lines of blocks.map((block) => block.split("\\n"))) {
          const [event, data, id] = ["event: ", "data: ", "id: "].map((name) =>
            lines.filter((line) => line.startsWith(name)).map((line) => line.slice(name.length)).join(""));
          if (event === "denied" || event === "failed") return console.error(event, data);
          if (event) console.warn(event, data); // A gap, or how the publisher is doing.
          else if (data) onEvent(JSON.parse(data));
          if (id) headers["Last-Event-ID"] = id;
        }
      }
    } catch (error) {
      console.warn("retrying:", error.message);
    }
  }
}
follow((event) => console.log(event)${needsKey ? ', globalThis.process?.env.HUB_KEY ?? prompt("Your key")' : ""});`,

  pull: (target) => `import hashlib, json, ${target.needsKey ? "os, " : ""}pathlib, sys, urllib.error, urllib.parse, urllib.request

${pythonOpening(target)}
saved = pathlib.Path("pull-" + hashlib.sha256(topic.encode()).hexdigest()[:8] + ".url")

def ask(url, body=None):
    try:
        return urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=60)
    except urllib.error.HTTPError as error:
        sys.exit(f"{error.read().decode().strip()} (to start anew, delete {saved})")

if not saved.exists():
    saved.write_text(json.load(ask(hub + "/api/pulls", json.dumps({"topic": topic${target.hasAlarm ? ', "history": "latest"' : ""}}).encode()))["url"])
offset, problem = "-1", None
while items := json.load(reply := ask(saved.read_text() + "?" + urllib.parse.urlencode({"offset": offset}))):
    for item in items:
        if item["type"] == "websub-hub.gap":
            print("gap", item["data"], file=sys.stderr)
            problem = "some events are missing"
        else:
            print(item.get("data"))
    offset = reply.headers["Stream-Next-Offset"]  # Passing it on acknowledges these.
if reason := problem or reply.headers["X-Hub-Incomplete"]:
    sys.exit("incomplete: " + reason)`,

  mirror: ({ topic, hub, needsKey }) => `websub-hub mirror ${word(topic)} \\
  --hub ${word(hub)}${needsKey ? ` --token "${KEY}"` : ""} --history 1d --to sqlite:sensors.db`,
};
