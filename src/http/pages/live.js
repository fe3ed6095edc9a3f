// Keeps the parts of a page that are marked data-live up to date. Every page also works without it.

const INTERVAL_MS = 2000;

/**
 * Whether replacing this part would take away the reader's focus or selection.
 * @param {Element} part
 * @returns {boolean}
 */
function inUse(part) {
  const selection = getSelection();
  return part.contains(document.activeElement) || (!!selection && !selection.isCollapsed && selection.containsNode(part, true));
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
    if (replacement && !inUse(part) && !replacement.isEqualNode(part)) {
      part.replaceWith(replacement);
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

if (document.querySelector("[data-live]")) {
  setTimeout(keepFresh, INTERVAL_MS);
}
