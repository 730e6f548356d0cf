// Opens tests, searches them, and answers the keyboard.
{
  const tests = [...document.querySelectorAll(".test")];
  const search = document.getElementById("search");
  const texts = new Map();

  function fill(test) {
    const source = test.querySelector(":scope > noscript");
    if (!test.open || test.querySelector(":scope > .body")) return;
    source.insertAdjacentHTML("afterend", source.textContent);
    for (const chart of test.querySelectorAll(".chart")) {
      globalThis[chart.dataset.chart](chart, JSON.parse(chart.querySelector("script").textContent));
    }
    markFound(test);
  }

  function wanted() {
    return search.value.trim().toLowerCase();
  }

  // Without the markup, so that a search for "class" or "number" finds only names.
  function textOf(test) {
    if (!texts.has(test)) {
      const entities = { lt: "<", gt: ">", amp: "&", "#34": '"', "#39": "'" };
      const body = test.querySelector(":scope > noscript").textContent
        .replace(/<[^>]*>/g, " ")
        .replace(/&(lt|gt|amp|#34|#39);/g, (_, name) => entities[name]);
      texts.set(test, `${test.firstElementChild.textContent} ${body}`.toLowerCase());
    }
    return texts.get(test);
  }

  function markFound(within) {
    for (const item of within.querySelectorAll(".flames button, .body tbody tr")) {
      const isFound = wanted() !== "" && item.textContent.toLowerCase().includes(wanted());
      item.classList.toggle("found", isFound);
    }
  }

  function filter() {
    for (const test of tests) test.hidden = wanted() !== "" && !textOf(test).includes(wanted());
    const shown = tests.filter((test) => !test.hidden).length;
    document.getElementById("found").textContent = wanted() && `${shown} of ${tests.length} match.`;
    markFound(document);
  }

  function switchTheme() {
    const style = document.documentElement.style;
    const isDark = style.colorScheme
      ? style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
    dispatchEvent(new Event("themechange"));
  }

  function moveFocus(step) {
    const shown = tests.filter((test) => !test.hidden);
    const here = shown.indexOf(document.activeElement.closest(".test"));
    shown[Math.max(here + step, 0)]?.firstElementChild.focus();
  }

  // Not by the link itself, which in a notebook's frame would load the notebook.
  function follow(event) {
    const link = event.target.closest("a");
    if (!link) return;
    event.preventDefault();
    const test = document.querySelector(link.getAttribute("href"));
    test.hidden = false;
    test.open = true;
    fill(test);
    test.scrollIntoView();
    test.firstElementChild.focus();
  }

  const keys = {
    "/": () => search.focus(),
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    t: switchTheme,
  };
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = event.target === search ? { Enter: keys.j }[event.key] : keys[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  });
  document.addEventListener("click", follow);
  document.addEventListener("redrawn", (event) => markFound(event.target));
  document.getElementById("theme").addEventListener("click", switchTheme);
  document.getElementById("tools").hidden = false;
  search.addEventListener("input", filter);
  for (const test of tests) {
    test.addEventListener("toggle", () => fill(test));
    fill(test);
  }
}
