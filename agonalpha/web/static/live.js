// Keeps a page up to date: asks for it again, and swaps the parts marked data-live that have changed.
"use strict";
{
  const EVERY = 1500;
  const PATIENCE = 10; // a page that is slow to make is asked for less often, to leave the search its cores
  const parts = (page) => [...page.querySelectorAll("[data-live]")];
  let shown = parts(document).map((part) => part.outerHTML);

  function update(page) {
    const [old, fresh] = [parts(document), parts(page)];
    if (old.length !== fresh.length) return location.reload();
    const before = shown;
    shown = fresh.map((part) => part.outerHTML);
    fresh.forEach((part, place) => {
      if (shown[place] === before[place]) return;
      const folds = old[place].querySelectorAll("details");
      part.querySelectorAll("details").forEach((fold, number) => (fold.open = folds[number]?.open));
      old[place].replaceWith(part);
    });
    document.body.dataset.version = page.body.dataset.version;
  }

  async function refresh() {
    const began = performance.now();
    if (!document.hidden && getSelection().isCollapsed) {
      const headers = { "If-None-Match": document.body.dataset.version };
      const response = await fetch(location.href, { headers }).catch(() => null);
      const text = response?.ok && (await response.text().catch(() => null));
      document.getElementById("offline").hidden = Boolean(response);
      if (text) update(new DOMParser().parseFromString(text, "text/html"));
    }
    setTimeout(refresh, Math.min(Math.max(EVERY, PATIENCE * (performance.now() - began)), 15000));
  }
  setTimeout(refresh, EVERY);
}
