// Follows links, fills what is open, and passes events to the charts, the tables and the selection.
const panels = [...document.querySelectorAll(".panel")];
const isOpen = (card) => !card.closest("details:not([open])");
const undrawn = () => panels.filter((panel) => !("drawn" in panel.dataset) && isOpen(panel));
let drawing = false;

function showOpenTables() {
  for (const [card, table] of tables) if (!table.matching && isOpen(card)) showRows(card);
}

// One chart at a time, the nearest first, so that the page answers while it fills.
async function fill() {
  await loaded;
  showOpenTables();
  if (drawing) return;
  drawing = true;
  delete document.body.dataset.ready;
  const distance = (panel) => Math.abs(panel.getBoundingClientRect().top);
  while (undrawn().length) {
    await Promise.resolve(undrawn().sort((a, b) => distance(a) - distance(b))[0]).then(draw).catch(reportError);
    await new Promise((resume) => setTimeout(resume));
  }
  drawing = false;
  document.body.dataset.ready = "";
}

function redraw() {
  for (const panel of panels) delete panel.dataset.drawn;
  drawSelection();
  fill();
}

// Opens whatever holds the address's target, and chooses a linked chart in its menu.
async function reveal() {
  await loaded;
  const address = decodeURIComponent(location.hash.slice(1));
  if (address.startsWith("select=")) return select(address.slice("select=".length));
  dialog?.close();
  const target = document.getElementById(address), panel = target?.closest(".panel");
  for (let holder = target; holder; holder = holder.parentElement) if (holder.matches("details")) holder.open = true;
  const menu = panel?.querySelector("select");
  if (menu) menu.selectedIndex = [...panel.querySelectorAll(".anchor")].indexOf(target);
  if (panel && panel.dataset.drawn !== String(menu?.selectedIndex ?? 0)) draw(panel);
  // Tables above the target have to take their room before the scroll.
  showOpenTables();
  target?.scrollIntoView();
}

// The browser reports no change where the address stays the same.
function follow(hash) {
  location.hash = hash;
  reveal();
}

function markSection() {
  const links = [...document.querySelectorAll('nav a[href^="#"]')];
  const passed = links.filter((link) => document.getElementById(link.hash.slice(1)).getBoundingClientRect().top < 120);
  for (const link of links) link.classList.toggle("here", link === passed.at(-1));
}

const loaded = (async () => {
  for (const card of document.querySelectorAll(".rows")) await readTable(card);
  await readLookup();
})();
const on = (type, handle) => document.addEventListener(type, ({ target }) => target.closest && loaded.then(() => handle(target)), true);

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  follow(link.hash);
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  loaded.then(() => submitName(event.target.querySelector("input")));
});
on("click", (target) => {
  if (target.matches("th button")) sortBy(target.parentNode);
  if (target.matches(".download")) download(target.closest(".rows"));
  if (target.matches(".save")) savePicture(target.closest("figure"));
  if (target.matches(".close")) dialog.close();
});
on("input", (target) => {
  if (target.matches(".rows input")) showRows(target.closest(".rows"));
  if (target.matches("nav input")) suggest(target);
});
on("change", (target) => {
  if (target.matches(".panel select")) draw(target.closest(".panel"));
  if (target.matches("dialog select")) drawSelection();
});
on("scroll", (box) => {
  if (box.matches(".rows .scroll") && box.scrollTop + 2 * box.clientHeight > box.scrollHeight) showMore(box.closest(".rows"));
});
on("toggle", fill);
addEventListener("scroll", markSection, { passive: true });
addEventListener("hashchange", reveal);
addEventListener("beforeprint", () => document.querySelectorAll("#findings > details").forEach((more) => (more.open = true)));
// A chart keeps its size in pixels, so it is drawn again for the width of the paper, and afterwards for the screen.
matchMedia("print").addEventListener("change", () => panels.filter(isOpen).forEach(draw));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== drawnWidth) redraw();
  drawnWidth = innerWidth;
});
markSection();
reveal().then(fill);
