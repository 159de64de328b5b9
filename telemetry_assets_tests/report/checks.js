// What the tests do inside a page, in Chromium and in Firefox alike.
window.checks = (() => {
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const pause = () => new Promise((resume) => setTimeout(resume));
  const until = async (holds) => {
    for (const start = Date.now(); !holds() && Date.now() - start < 120_000; ) await pause();
  };

  // The file that a click on CSV offers. Browsers drop downloads that come in a burst, so it is not saved.
  async function offered(card) {
    const [create, click] = [URL.createObjectURL, HTMLAnchorElement.prototype.click];
    let blob, file;
    URL.createObjectURL = (made) => (blob = made) && "";
    HTMLAnchorElement.prototype.click = function () { file = this.download; };
    card.querySelector(".download").click();
    await until(() => file);
    [URL.createObjectURL, HTMLAnchorElement.prototype.click] = [create, click];
    return { file, csv: await blob.text() };
  }

  // Each table's download, and the top of each numeric column when sorted up and then down.
  async function tables(within) {
    const found = [];
    for (const card of all(`${within} .rows`)) {
      const table = { ...(await offered(card)), sorted: {} };
      for (const header of all("th.n", card)) {
        const top = async () => {
          header.firstChild.click();
          await null;
          return all("tbody tr", card).map((row) => row.cells[header.cellIndex].textContent);
        };
        table.sorted[header.cellIndex] = [await top(), await top()];
      }
      found.push(table);
    }
    return found;
  }

  // What a finding's link shows: at first, and again after the reader has chosen another chart and closed it.
  async function follow(card) {
    const link = document.querySelector(`${card} a.see`), target = document.getElementById(link.hash.slice(1));
    const panel = target.closest(".panel"), section = target.closest(".section"), shown = [];
    for (const again of [false, true]) {
      const menu = panel?.querySelector("select");
      if (again && menu) {
        menu.selectedIndex = (menu.selectedIndex + 1) % menu.length;
        panel.dataset.drawn = menu.selectedIndex;
      }
      section.open = false;
      link.click();
      await pause();
      const top = target.getBoundingClientRect().top;
      const showing = panel ? all(".anchor", panel)[panel.dataset.drawn] : target;
      shown.push(top >= 0 && top < innerHeight && !target.closest("details:not([open])") ? showing.id : "out of view");
    }
    return shown;
  }

  // Charts that have no value or no reading, or in whose panel nothing was drawn.
  function emptyCharts() {
    const filled = (data) => (Array.isArray(data) ? data.some(filled) : data !== null && data !== undefined);
    const marks = ".point, .js-line, .js-fill, .hm image, .box, .violin, .slice, .contour";
    return all(".panel").flatMap((panel) => all(".anchor", panel).filter((_, index) => {
      const traces = JSON.parse(all("script", panel)[index].textContent).data;
      const values = traces.some((trace) => ["x", "y", "z", "r", "values", "median"].some((key) => filled(trace[key])));
      return !(values && panel.querySelector(marks) && all("figcaption", panel)[index].textContent.trim());
    })).map((anchor) => anchor.id);
  }

  // Links and cards that reach past the side of the screen, and toolbars, which would cover a legend.
  const outOfView = () => all("html, nav a, .card, .card-head > *, .stats, .modebar")
    .filter((each) => each.matches(".modebar") || Math.max(each.getBoundingClientRect().right, each.matches("html") ? each.scrollWidth : 0) > innerWidth)
    .map((each) => each.outerHTML.slice(0, 120));

  async function openEverything() {
    for (const closed of all("details")) closed.open = true;
    await until(() => all(".panel").every((panel) => "drawn" in panel.dataset) && "ready" in document.body.dataset);
  }

  return { tables, follow, emptyCharts, outOfView, openEverything, until };
})();
