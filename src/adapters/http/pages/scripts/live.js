// Keeps the parts of a page that are marked data-live up to date. Every page also works without it.
//
// A part is changed in place, and not replaced, so that the focus, ticks and open details stay. Only text that is
// selected is left as it is, and the page then says so.

import { showWhetherAllAreTicked } from "./forms.js";

const INTERVAL_MS = 2000;
/** A page that is slow to make is asked for less often. */
const REST_FACTOR = 5;
/** What an action reported is out of date soon after. */
const BANNER_MS = 15000;
/** These are the reader's to change. */
const OWN_ATTRIBUTES = ["open", "checked", "data-sent"];

let isHeldBack = false;

/**
 * Nodes with the same key stand for the same thing, so that a tick never passes to another row, nor the focus to
 * another action.
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  if (!(node instanceof Element)) {
    return node.nodeName;
  }
  const action = node instanceof HTMLButtonElement ? node.value : node.getAttribute("href");
  return `${node.nodeName} ${node.getAttribute("data-key") ?? node.getAttribute("name")} ${action}`;
}

/**
 * Whether a node has to stay as it is. If so, the page is out of date.
 * @param {Node} node
 * @returns {boolean}
 */
function holdBack(node) {
  const selection = getSelection();
  const isSelected = !!selection && !selection.isCollapsed && selection.containsNode(node, true);
  isHeldBack ||= isSelected;
  return isSelected;
}

/**
 * @param {Element} element
 * @param {Element} fresh
 */
function updateAttributes(element, fresh) {
  for (const name of new Set([...element.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === element.getAttribute(name)) {
      continue;
    }
    if (value === null) {
      element.removeAttribute(name);
    } else {
      element.setAttribute(name, value);
    }
  }
}

/**
 * @param {Node} node
 * @param {Node} fresh
 */
function update(node, fresh) {
  if (node.isEqualNode(fresh)) {
    return;
  }
  if (!(node instanceof Element && fresh instanceof Element)) {
    if (!holdBack(node)) {
      node.nodeValue = fresh.nodeValue;
    }
    return;
  }
  updateAttributes(node, fresh);
  const unmatched = [...node.childNodes];
  const children = [...fresh.childNodes].map((child) => {
    const key = keyOf(child);
    const index = unmatched.findIndex((old) => keyOf(old) === key);
    const [match] = index < 0 ? [] : unmatched.splice(index, 1);
    if (match) {
      update(match, child);
    }
    return match ?? child;
  });
  if (unmatched.some(holdBack)) {
    return;
  }
  unmatched.forEach((old) => old.remove());
  place(node, children);
}

/**
 * Puts the children in this order. The one with the focus is never moved, which would take that away.
 * @param {Element} parent
 * @param {ChildNode[]} children
 */
function place(parent, children) {
  const inUse = children.findIndex((child) => child.contains(document.activeElement));
  children.forEach((child, index) => {
    if (index !== inUse && parent.childNodes.item(index) !== child) {
      if (inUse >= 0 && index > inUse) {
        children[index - 1]?.after(child);
      } else {
        parent.insertBefore(child, parent.childNodes.item(index));
      }
    }
  });
}

/**
 * For a session that has ended. Nothing that it showed may stay, nor come back with Back.
 * @param {string} url
 */
function leave(url) {
  document.querySelector("main")?.replaceChildren();
  location.replace(url);
}

async function checkSession() {
  const url = document.body.dataset.session;
  const reply = url ? await fetch(url).catch(() => null) : null;
  if (reply?.redirected) {
    leave(new URL("sign-in", reply.url).href);
  }
}

/** @returns {Promise<string>} Why the page is still out of date, or nothing. */
async function refresh() {
  const reply = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(20000) });
  if (reply.redirected) {
    leave(reply.url);
  }
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (!reply.ok) {
    // Anything else is a proxy's own page.
    return fresh.getElementById("problem")?.textContent ?? `the hub does not answer (HTTP ${reply.status})`;
  }
  isHeldBack = false;
  for (const part of document.querySelectorAll("[data-live]")) {
    update(part, fresh.getElementById(part.id) ?? part.cloneNode());
  }
  showWhetherAllAreTicked();
  return isHeldBack ? "the text that you have selected is not updated" : "";
}

/** @returns {Promise<void>} */
async function keepFresh() {
  const notice = document.getElementById("stale");
  const began = performance.now();
  if (notice && !document.hidden) {
    const reason = await refresh().catch(() => "the hub cannot be reached");
    const text = reason && `This page is out of date: ${reason}.`;
    if (notice.textContent !== text) {
      notice.textContent = text;
    }
  }
  const rest = Math.min((performance.now() - began) * REST_FACTOR, 30000);
  setTimeout(keepFresh, Math.max(INTERVAL_MS, rest));
}

const banner = document.getElementById("done");
if (banner) {
  // A reload must fetch the page, and not send the form that led to it again.
  history.replaceState(null, "", location.href);
  banner.append(` (${new Date().toLocaleTimeString()})`);
  if (banner.classList.contains("good")) {
    setTimeout(() => banner.remove(), BANNER_MS);
  }
}

if (document.querySelector("[data-live]")) {
  setTimeout(keepFresh, INTERVAL_MS);
} else {
  setInterval(() => document.hidden || checkSession(), INTERVAL_MS);
}

// Hidden tabs do not refresh, so the page that follows a sign-out tells them.
const tabs = new BroadcastChannel("console");
tabs.addEventListener("message", checkSession);
addEventListener("pageshow", (event) => event.persisted && checkSession());
if (location.pathname.endsWith("/console/sign-in")) {
  tabs.postMessage("signed out");
}
