// The theme switch, the tooltips and the place in an export. Every page is complete without them.
"use strict";
{
  const root = document.documentElement;
  const remember = (act) => {
    try {
      return act(localStorage);
    } catch {
      return null; // a browser may deny storage to a file
    }
  };
  root.dataset.theme = remember((storage) => storage.getItem("theme")) ?? "";

  addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    remember((storage) => storage.setItem("theme", root.dataset.theme));
  });

  const tip = Object.assign(document.createElement("div"), { id: "tip", hidden: true });
  addEventListener("pointermove", (event) => {
    const label = event.target.closest?.("main [aria-label]")?.getAttribute("aria-label");
    tip.hidden = !label;
    if (!label) return;
    tip.textContent = label;
    document.body.append(tip);
    const below = event.clientY + 16 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, root.clientWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${event.clientY + (below ? 16 : -12 - tip.offsetHeight)}px`;
  });

  // An export's pages are one document, whose height changes with the page shown, so a browser loses the place in it.
  let place = 0;
  const keepPlace = () => root.querySelector("article") && history.replaceState({ place: scrollY }, "");
  addEventListener("click", keepPlace, true);
  addEventListener("scrollend", keepPlace);
  addEventListener("popstate", (event) => (place = event.state?.place ?? 0));
  const markTab = () => {
    for (const tab of root.querySelectorAll("nav [href^='#']")) tab.ariaCurrent = tab.hash === location.hash ? "page" : null;
  };
  addEventListener("DOMContentLoaded", markTab);
  addEventListener("hashchange", () => {
    tip.hidden = true;
    markTab();
    if (root.querySelector("article")) scrollTo(0, place);
  });
}
