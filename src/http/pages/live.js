// Keeps the parts of a page that are marked data-live up to date. Every page also works without it.

const INTERVAL_MS = 2000;

/**
 * Whether replacing this part would take away the reader's focus or selection.
 * @param {Node} part
 * @returns {boolean}
 */
function inUse(part) {
  const selection = getSelection();
  return part.contains(document.activeElement) || (!!selection && !selection.isCollapsed && selection.containsNode(part, true));
}

/**
 * The replacements that bring a part up to date around what is in use, or null if that has itself changed.
 * @param {ChildNode} part
 * @param {ChildNode} fresh
 * @returns {[ChildNode, ChildNode][] | null}
 */
function changes(part, fresh) {
  if (part.isEqualNode(fresh)) {
    return [];
  }
  if (!inUse(part)) {
    return [[part, fresh]];
  }
  const sameShape = part.cloneNode().isEqualNode(fresh.cloneNode()) && part.childNodes.length === fresh.childNodes.length;
  if (!sameShape || part === document.activeElement) {
    return null;
  }
  const inner = [...fresh.childNodes].map((child, index) => changes(part.childNodes.item(index), child));
  return inner.includes(null) ? null : inner.flatMap((pairs) => pairs ?? []);
}

/** @returns {Promise<void>} */
async function refresh() {
  const reply = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(10000) });
  if (reply.redirected) {
    location.assign(reply.url);
  }
  if (!reply.ok) {
    throw new Error(await reply.text());
  }
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const replacement = fresh.getElementById(part.id);
    for (const [stale, current] of (replacement && changes(part, replacement)) ?? []) {
      stale.replaceWith(current);
    }
  }
}

/** @returns {Promise<void>} */
async function keepFresh() {
  const notice = document.getElementById("stale");
  if (notice && !document.hidden) {
    notice.textContent = await refresh().then(
      () => "",
      (error) => `This page is out of date: ${error.message}`,
    );
  }
  setTimeout(keepFresh, INTERVAL_MS);
}

// A reload must fetch the page, and not send the form that led to it again.
if (document.getElementById("done")) {
  history.replaceState(null, "", location.href);
}

if (document.querySelector("[data-live]")) {
  setTimeout(keepFresh, INTERVAL_MS);
}
