// Selecting a name shows its findings, its series against its peers, and its rows of every table.
// A cell under one of these headers can be selected, although it may have no series.
const NAME_HEADERS = /^(Host|Machine|Node|GPU|Pod|User|Account|Namespace|Queue|Nodegroup|Workload|Job|Entity)$/;
const MAX_SUGGESTIONS = 30, MAX_OWN_LINES = 8, MAX_OWN_ROWS = 20, MAX_RANKED_POINTS = 1000;
const selectable = new Map();
const dialog = document.getElementById("selection");
let lookup, views = [];

const addressOf = (name) => `#select=${encodeURIComponent(name)}`;
const linkTo = (name) => element("a", { href: addressOf(name) }, name);

async function readLookup() {
  if (!dialog) return;
  lookup = await load(dialog.querySelector("script"));
  const add = (name, noun) => typeof name === "string" && name && !selectable.get(name) && selectable.set(name, noun);
  for (const [name, noun] of lookup.entities) add(name, noun);
  for (const [, , host] of lookup.entities) add(host, "host");
  for (const { header, rows } of tables.values())
    header.forEach((title, at) => NAME_HEADERS.test(title) && rows.forEach((row) => add(row[at], title === "GPU" ? title : title.toLowerCase())));
  for (const [, names] of lookup.members) for (const name of names) add(name, "");
}

const namesLike = (text) => [...selectable.keys()].filter((name) => name.toLowerCase().includes(text.trim().toLowerCase()));

function suggest(input) {
  input.setCustomValidity("");
  input.list.replaceChildren(...namesLike(input.value).slice(0, MAX_SUGGESTIONS).map((name) => new Option(selectable.get(name), name)));
}

function submitName(input) {
  const names = selectable.has(input.value) ? [input.value] : namesLike(input.value);
  if (names.length === 1) return follow(addressOf(names[0]));
  input.setCustomValidity(names.length ? `${counted(names.length, "name")} match. Choose one.` : "This report has no such name.");
  input.reportValidity();
}

const ascending = (values) => values.filter((value) => typeof value === "number").sort((a, b) => a - b);

function quantile(sorted, share) {
  const place = (sorted.length - 1) * share, below = Math.floor(place);
  return sorted.length ? sorted[below] + (place - below) * (sorted[Math.ceil(place)] - sorted[below]) : null;
}

function seriesView(group, own) {
  const { noun, label, unit, names, values } = group;
  const x = values[0].map((_, step) => new Date(group.start + step * group.step).toISOString().slice(0, -1));
  const peers = values.filter((_, at) => !own.has(names[at]));
  const steps = x.map((_, step) => ascending(peers.map((row) => row[step])));
  const line = (name, y, style) => ({ type: "scatter", mode: "lines", name, x, y, ...style });
  const level = (share) => steps.map((step) => quantile(step, share));
  const edge = { line: { color: "#9AA3AD", width: 1, dash: "dot" }, legendgroup: "range" };
  const others = !peers.length ? [] : [line("Median of the others", level(0.5), { mode: x.length > 2 ? "lines" : "markers", line: { color: "#222222" } })];
  if (peers.length > 2) others.push(line("10th to 90th percentile", level(0.1), edge), line("90th percentile", level(0.9), { ...edge, showlegend: false }));
  const mine = names.flatMap((name, at) => (own.has(name) ? [[name, values[at]]] : []));
  const lines = mine.slice(0, MAX_OWN_LINES).map(([name, y], at) =>
    line(name, y, { mode: "lines+markers", marker: { size: 3 }, line: { color: COLOURS[(at + 3) % COLOURS.length] } }));
  const against = peers.length ? `against ${counted(peers.length, `other ${noun}`)}` : `and no other ${noun} has this metric`;
  const cut = mine.length > lines.length ? ` The chart shows ${lines.length} of its ${counted(mine.length, noun)}.` : "";
  const layout = { showlegend: true, xaxis: { title: { text: "Time (UTC)" } }, yaxis: { title: { text: unit ? `${label} (${unit})` : label } } };
  return { figure: { data: [...others, ...lines], layout }, reading: `Each point is a mean over ${group.stepWords}, ${against}.${cut}` };
}

function rankView(table, row, at, name) {
  const sorted = ascending(table.rows.map((each) => each[at])).reverse(), rank = sorted.indexOf(row[at]) + 1;
  const every = Math.ceil(sorted.length / MAX_RANKED_POINTS);
  const x = sorted.map((_, place) => place + 1).filter((place) => (place - 1) % every === 0 || place === sorted.length);
  const markers = (name, x, color, size) => ({ type: "scatter", mode: "markers", name, x, y: x.map((place) => sorted[place - 1]), marker: { color, size } });
  const xaxis = { title: { text: "Rank, highest first" }, dtick: sorted.length < 10 ? 1 : undefined };
  return {
    figure: { data: [markers("All rows", x, "#9AA3AD", 6), markers(name, [rank], COLOURS[3], 12)], layout: { xaxis, yaxis: { title: { text: table.header[at] } } } },
    reading: `At ${spelled(row[at])} it ranks ${spelled(rank)} of ${spelled(sorted.length)}. The median is ${spelled(quantile(sorted, 0.5))}.`,
  };
}

function drawSelection() {
  const view = dialog?.open && views[dialog.querySelector("select").selectedIndex];
  if (!view) return;
  const { figure, reading } = view.make();
  dialog.querySelector("figcaption").textContent = reading;
  return plot(dialog.querySelector(".chart"), figure);
}

function ownRows({ title, header, numeric }, rows) {
  const head = element("tr", {}, ...header.map((text, at) => element("th", { className: numeric[at] ? "n" : "" }, text)));
  const body = rows.slice(0, MAX_OWN_ROWS).map((row) => element("tr", {}, ...row.map((value, at) => cell(value, numeric[at]))));
  const cut = rows.length > body.length ? `, the first ${body.length} of its ${counted(rows.length, "row")}` : "";
  return element("div", { className: "card" }, element("h4", {}, title + cut), element("div", { className: "scroll tall" }, element("table", {}, head, ...body)));
}

function select(name) {
  if (!selectable.has(name)) return;
  // A host answers for its GPUs too.
  const gpus = lookup.entities.filter(([, noun, host]) => host === name && noun === "GPU").map(([gpu]) => gpu);
  const own = new Set([name, ...gpus]), host = lookup.entities.find(([entity]) => entity === name)?.[2];
  dialog.querySelector("h2").replaceChildren(name, " ", element("span", { className: "quiet" }, selectable.get(name), ...(host && host !== name ? [" on ", linkTo(host)] : [])));

  const cards = lookup.members.filter(([, names]) => names.some((member) => own.has(member))).flatMap(([rank]) => {
    const card = document.querySelector(`#findings [data-rank="${rank}"]`)?.cloneNode(true);
    card?.querySelector(".rows")?.remove();
    return card ?? [];
  });
  dialog.querySelector(".findings").replaceChildren(...(cards.length ? cards : [element("li", { className: "quiet" }, "No finding names it.")]));

  const holding = [...tables].filter(([card]) => card.closest(".section"))
    .map(([, table]) => [table, table.rows.filter((row) => row.some((value) => own.has(value)))]).filter(([, rows]) => rows.length);
  dialog.querySelector(".own-rows").replaceChildren(...holding.map(([table, rows]) => ownRows(table, rows)));

  views = lookup.groups.filter((group) => group.names.some((each) => own.has(each)))
    .map((group) => ({ title: group.label + (group.trial ? `, ${group.trial}` : ""), make: () => seriesView(group, own) }));
  for (const [table, [row, second]] of holding)
    if (!second && table.rows.length > 1)
      row.forEach((value, at) => typeof value === "number" && views.push({ title: `${table.title}: ${table.header[at]}`, make: () => rankView(table, row, at, name) }));
  dialog.querySelector("select").replaceChildren(...views.map(({ title }) => new Option(title)));
  dialog.querySelector("figure").hidden = !views.length;
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  drawSelection();
}
