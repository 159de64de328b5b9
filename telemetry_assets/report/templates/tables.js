// Tables are data. Search, sort and download see every row, and only the rows scrolled to become elements.
const ROWS_AT_ONCE = 50;
const tables = new Map();
const collator = new Intl.Collator(undefined, { numeric: true });
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

async function load(script) {
  if (script.type === "application/json") return JSON.parse(script.textContent);
  const text = atob(script.textContent), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function spelled(value) {
  if (value === null) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return String(value);
  const size = Math.abs(value);
  if (size && (size < 1e-6 || size >= 1e15)) return value.toPrecision(4);
  return (size >= 1000 ? WHOLE : ROUNDED).format(value || 0);
}

const counted = (number, noun) => `${WHOLE.format(number)} ${noun}${number === 1 ? "" : "s"}`;

function cell(value, numeric) {
  const text = spelled(value);
  const kind = numeric ? "n" : text.length > 48 ? "long" : text.length > 28 ? "name" : "";
  return element("td", { className: value === null ? `${kind} none` : kind }, selectable.has(value) ? linkTo(value) : text);
}

// A table written as HTML, such as the overview's, keeps its elements. `data-v` is a cell's value where that is not its text.
const writtenRows = (body) =>
  [...body.rows].map((tr) => Object.assign([...tr.cells].map((td) => td.dataset.v ?? td.textContent.trim()), { tr }));

async function readTable(card) {
  const script = card.querySelector("script"), headers = [...card.querySelectorAll("th")];
  const rows = script ? await load(script) : writtenRows(card.querySelector("tbody"));
  const numeric = headers.map((_, at) => rows.some((row) => typeof row[at] === "number"));
  headers.forEach((header, at) => header.classList.toggle("n", numeric[at]));
  const title = card.querySelector("h4")?.textContent;
  tables.set(card, { title, header: headers.map((header) => header.textContent), rows, numeric });
}

function showMore(card) {
  const { matching, numeric } = tables.get(card), body = card.querySelector("tbody");
  const more = matching.slice(body.rows.length, matching[0]?.tr ? undefined : body.rows.length + ROWS_AT_ONCE);
  body.append(...more.map((row) => row.tr ?? element("tr", {}, ...row.map((value, at) => cell(value, numeric[at])))));
}

function showRows(card) {
  const table = tables.get(card);
  const terms = card.querySelector("input")?.value.toLowerCase().match(/\S+/g) ?? [];
  const text = (row) => (row.text ??= [...row, ...row.map(spelled)].join("\n").toLowerCase());
  table.matching = table.rows.filter((row) => terms.every((term) => text(row).includes(term)));
  const found = terms.length ? `${WHOLE.format(table.matching.length)} of ` : "";
  card.querySelector(".size")?.replaceChildren(found + counted(table.rows.length, "row"));
  card.querySelector("tbody").replaceChildren();
  showMore(card);
}

function sortBy(header) {
  const card = header.closest(".rows"), at = header.cellIndex;
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentNode.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  tables.get(card).rows.sort(({ [at]: a }, { [at]: b }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
  });
  showRows(card);
  card.querySelector(".scroll").scrollTop = 0;
}

function download(card) {
  const { title, header, rows } = tables.get(card), total = Number(card.dataset.total ?? 0);
  const field = (value) => {
    if (value === null || typeof value === "number") return value ?? "";
    // A spreadsheet would run text that starts like a formula.
    return `"${spelled(value).replace(/^[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  };
  const lines = [header, ...rows].map((row) => row.map(field).join(","));
  const href = URL.createObjectURL(new Blob([`\ufeff${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
  const cut = total > rows.length ? ` (first ${rows.length} of ${total} rows)` : "";
  element("a", { href, download: `${title}${cut}.csv` }).click();
}
