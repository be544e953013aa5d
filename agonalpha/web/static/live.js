// Keeps a page up to date, and says so when it cannot. Elements are changed in place, so that keyboard focus,
// scrolling, open folds and selected text all stay.
"use strict";
{
  const EVERY = 1400;
  const PATIENCE = 10; // a page that is slow to make is asked for less often, to leave the search its cores
  const shown = document.body.dataset;
  const newName = () => ({ "X-Page": Math.random().toString(36) });
  let [headers, asked, fetching, due] = [newName(), null, false, 0];
  const get = (address, options) => fetch(address, { headers, signal: AbortSignal.timeout(60000), ...options });
  const parse = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");

  const identity = (node) => node.nodeName + (node.id || node.dataset?.key || node.getAttribute?.("href") || "");

  function morph(old, fresh) {
    if (old.isEqualNode(fresh) || (old.dataset?.from && old.dataset.from === fresh.dataset.from)) return;
    if (!(old instanceof Element)) return void (old.data = fresh.data);
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    const spare = Map.groupBy(old.childNodes, identity);
    const wanted = [...fresh.childNodes].map((child) => {
      const twin = spare.get(identity(child))?.shift();
      if (twin) morph(twin, child);
      return twin ?? child;
    });
    for (const unused of [...spare.values()].flat()) unused.remove();
    let next = old.firstChild;
    for (const child of wanted) {
      // An element that is moved loses its focus and its scrolling, so its neighbours move instead.
      while (child instanceof Element && next instanceof Text) next = next.nextSibling;
      if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
      else old.insertBefore(child, next);
    }
  }

  // A page shows at once what the run has recorded. What takes the market to work out, it borrows from a slower page.
  async function borrow() {
    const place = document.querySelector("[data-from]");
    if (!place || place.borrowed === place.dataset.from) return;
    place.borrowed = place.dataset.from;
    const page = await get(place.borrowed, { headers: { "X-Optional": "1" }, signal: null }).then(parse, () => null);
    for (const part of [...place.children]) {
      part.className = "";
      const found = page?.getElementById(part.id);
      if (found) part.replaceWith(found);
      else part.lastElementChild.textContent = page?.getElementById("problem")?.textContent ?? "It did not arrive.";
    }
  }

  function report(trouble) {
    document.body.toggleAttribute("data-trouble", Boolean(trouble));
    for (const notice of document.querySelectorAll("#troubles > *")) notice.hidden = notice.id !== trouble;
  }

  async function refresh(pulse) {
    const began = performance.now();
    const page = await parse(await get(location.href));
    // What moves between the press of a button and its release is not clicked.
    if (document.querySelector(":active") || !page.querySelector("main")) return;
    for (const part of ["header", "main"]) morph(document.querySelector(part), page.querySelector(part));
    Object.assign(shown, page.body.dataset.version ? page.body.dataset : pulse);
    due = began + Math.min(Math.max(EVERY, PATIENCE * (performance.now() - began)), 15000);
    borrow();
    if (shown.state !== "running") setTimeout(tick); // the server may be waiting to hear that this page shows it
  }

  async function ask() {
    const response = await get(`/pulse?${new URLSearchParams({ version: shown.version })}`);
    if (!response.ok) return report(response.status === 403 ? "other-run" : "unreadable");
    const pulse = await response.json();
    if (shown.run && pulse.run !== shown.run) return report("other-run");
    report("");
    const urgent = pulse.state !== shown.state || pulse.state !== "running";
    if (pulse.version === shown.version || fetching) return;
    if (urgent || (!document.hidden && performance.now() >= due)) {
      fetching = true;
      refresh(pulse).catch(() => {}).finally(() => (fetching = false)); // the next pulse reports what went wrong
    }
  }

  // A slow answer is reported, but still waited for: on a busy machine it may be the last that there is.
  function tick() {
    if (asked !== null) return void (performance.now() - asked > 5000 && report("silent"));
    asked = performance.now();
    ask().catch((error) => report(error.name === "TimeoutError" ? "silent" : "offline")).finally(() => (asked = null));
  }

  new Worker("/static/ticker.js").onmessage = tick;
  tick();
  borrow();
  addEventListener("pagehide", () => get("/farewell", { keepalive: true }).catch(() => {}));

  // The token is in a cookie by now. Out of the address, it ends up in no screenshot and no copied link.
  const address = new URL(location);
  address.searchParams.delete("token");
  history.replaceState(history.state, "", address);
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) headers = newName(); // the server takes the old one for closed
    // After Back, a browser puts back what was typed, which is the next page's search and not this one's.
    const back = persisted || performance.getEntriesByType("navigation")[0].type === "back_forward";
    if (back) setTimeout(() => [...document.forms].forEach((form) => form.reset()));
  });
}
