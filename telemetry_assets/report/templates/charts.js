// Draws Plotly figures in the reader's theme and at the reader's width.
const LETTER_PIXELS = 6.5;
const THICKEST_BAR_PIXELS = 44;
// About what the axes and the legend take of a chart's height, and the labels and colour bar of a heat map's width.
const FRAME_PIXELS = 80, LABEL_PIXELS = 200;
const PHONE_PIXELS = 420;
// The darkest and palest colours of the figures stand for the theme's text and background.
const THEME_COLOURS = { "#222222": "--ink", "#F7F7F7": "--grid", "#EEF3F7": "--grid", "#DDE1E6": "--edge", "#5C1F00": "--red" };

const themed = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();

function template() {
  const [ink, card, grid, edge] = ["--ink", "--card", "--grid", "--edge"].map(themed);
  const lines = { gridcolor: grid, linecolor: edge };
  const axis = {
    ...lines, automargin: true, ticklabelstandoff: 4, zerolinecolor: edge, exponentformat: "SI", minexponent: 4,
    separatethousands: true, title: { standoff: 8, font: { size: 12 } },
  };
  const layout = {
    colorway: forPlotly(COLOURS, "colorway"), font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: ink },
    paper_bgcolor: card, plot_bgcolor: card, polar: { bgcolor: card, angularaxis: lines, radialaxis: lines },
    margin: { l: 10, r: 10, t: 14, b: 10 }, xaxis: axis, yaxis: axis, hovermode: "closest", hoverlabel: { namelength: -1 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" }, shapedefaults: { line: { color: ink } },
    // On a touch screen, a drag has to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  return { layout, data: { scatter: [{ line: { width: 1.6 } }] } };
}

// Plotly reads a little HTML in any text. Only templates, and the line breaks in a radar's spokes, are our own.
function forPlotly(item, key = "") {
  if (Array.isArray(item)) return item.map((each) => forPlotly(each, key));
  if (item && typeof item === "object") return Object.fromEntries(Object.entries(item).map(([name, each]) => [name, forPlotly(each, name)]));
  if (typeof item !== "string" || key.endsWith("template")) return item;
  if (key.includes("color")) return item.replace(/^#\w{6}/, (colour) => (THEME_COLOURS[colour] ? themed(THEME_COLOURS[colour]) : colour));
  const text = item.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return key === "theta" ? text.replaceAll("&lt;br>", "<br>") : text;
}

// Labels of about `most` letters, no two alike. The middle of a name goes, unless that is where it differs.
function shortLabels(names, most) {
  const half = Math.floor(most / 2), third = Math.floor(most / 3);
  const cut = (name) => (name.length > most ? `${name.slice(0, half - 1)}…${name.slice(-half)}` : name);
  const labels = names.map((name) => {
    const alike = names.filter((other) => other !== name && cut(other) === cut(name));
    if (!alike.length) return cut(name);
    const differs = Math.max(...alike.map((other) => [...name, ""].findIndex((letter, at) => letter !== other[at])));
    const from = Math.max(third, differs - third), to = from + most - third - 2;
    return `${name.slice(0, third)}${from > third ? "…" : ""}${name.slice(from, to)}${to < name.length ? "…" : ""}`;
  });
  return labels.map((label, at) => (labels.indexOf(label) === labels.lastIndexOf(label) ? label : `${label} (${at + 1})`));
}

// Long names would squeeze the plot to nothing.
function shortenCategories(figure, letter, pixels) {
  const axis = figure.layout[`${letter}axis`];
  if (!axis || axis.type !== "category" || axis.ticktext) return;
  const most = Math.max(16, Math.floor(pixels / LETTER_PIXELS));
  const names = [...new Set(figure.data.flatMap((trace) => trace[letter] || []))].map(String);
  if (names.length > 60 || names.every((name) => name.length <= most)) return;
  Object.assign(axis, { tickvals: names, ticktext: shortLabels(names, most) });
}

// One or two bars would swell to fill the chart.
function thinBars(figure, height) {
  if (!figure.data.every((trace) => trace.type === "bar" && trace.orientation === "h")) return;
  const row = (height - FRAME_PIXELS) / new Set(figure.data.flatMap((trace) => trace.y)).size;
  figure.layout.bargap ??= Math.max(0.2, 1 - THICKEST_BAR_PIXELS / row);
}

// On a phone the named columns of a heat map would overprint, so it keeps a legible width and scrolls.
function legibleWidth(figure, width) {
  const [{ type, x, texttemplate }] = figure.data;
  if (width > PHONE_PIXELS || type !== "heatmap" || figure.layout.xaxis?.type !== "category" || x.length < 6) return width;
  Object.assign(figure.layout.xaxis, { tickangle: 90, dtick: 1 });
  return Math.max(width, LABEL_PIXELS + x.length * (texttemplate ? 36 : 16));
}

function plot(chart, figure) {
  chart.style.height = `${figure.layout.height ?? 340}px`;
  shortenCategories(figure, "y", chart.clientWidth * 0.42);
  shortenCategories(figure, "x", 150);
  // Its neighbour may be taller, and the chart fills its card.
  const size = { width: legibleWidth(figure, chart.clientWidth), height: chart.clientHeight };
  thinBars(figure, size.height);
  chart.classList.toggle("wide", size.width > chart.clientWidth);
  const { data, layout } = forPlotly(figure);
  return Plotly.newPlot(chart, data, { template: template(), ...layout, ...size }, { displayModeBar: false });
}

function draw(panel) {
  const chosen = panel.querySelector("select")?.selectedIndex ?? 0;
  const chart = panel.querySelector(".chart");
  panel.querySelectorAll("figcaption").forEach((caption, index) => {
    caption.hidden = index !== chosen;
    if (index === chosen) chart.setAttribute("aria-label", caption.textContent);
  });
  panel.dataset.drawn = chosen;
  return plot(chart, JSON.parse(panel.querySelectorAll("script")[chosen].textContent));
}

function savePicture(card) {
  const filename = card.querySelector("select")?.value ?? card.querySelector("h4").textContent;
  Plotly.downloadImage(card.querySelector(".chart"), { format: "png", scale: 2, filename });
}
