const [search, label, problem, open, place, previous, next, exporter, warning, zoom] =
  ["search", "label", "problem", "open", "place", "previous", "next", "export", "warning", "zoom"]
    .map(id => document.getElementById(id));
const size = Number(document.body.dataset.pageRows);
const rows = [...document.getElementById("answers").children];
const texts = rows.map(row => row.querySelector(".said").textContent.toLowerCase());
const fieldsOf = row => [...row.querySelectorAll(".field")];
const said = field => field.querySelector(".answer").textContent;
const forms = {
  date: [/^\d{4}-\d\d-\d\d$/, "Write a date as 2018-12-25."],
  time: [/^\d{4}-\d\d-\d\d[T ]\d\d:\d\d/, "Write a time as 2018-12-25 20:13."],
  number: [/^-?\d+(\.\d+)?(e[+-]?\d+)?$/, "Write a number as 1234.50."],
  boolean: [/^(true|false)$/, "Write true or false."],
};
let found = [], first = 0, current = null;

// A row's key, as JSON, to its [name, right value] pairs. Each is stored alone, so two tabs lose nothing.
const prefix = `sparkvlm ${document.body.dataset.identity} `;
const reviews = new Map();

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    warning.textContent = "This browser does not keep corrections. Export them before you close the page.";
  }
}

function load() {
  reviews.clear();
  withStorage(storage => {
    for (const name of Object.keys(storage).filter(name => name.startsWith(prefix)))
      reviews.set(name.slice(prefix.length), JSON.parse(storage.getItem(name)));
  });
  rows.filter(row => row.dataset.state || reviews.has(row.dataset.key)).forEach(mark);
  count();
}

function record(row, pairs) {
  const key = row.dataset.key;
  if (key === "{}") {
    warning.textContent = "Nothing tells these rows apart. Make the report again, with --key.";
    return;
  }
  pairs ? reviews.set(key, pairs) : reviews.delete(key);
  withStorage(storage => pairs ? storage.setItem(prefix + key, JSON.stringify(pairs)) : storage.removeItem(prefix + key));
  mark(row);
  count();
  if (pairs) move(1);
}

function valuesOf(row) {
  const stored = new Map(reviews.get(row.dataset.key));
  return fieldsOf(row).map(field => [field.dataset.name, stored.get(field.dataset.name) ?? said(field)]);
}

function mark(row) {
  const values = valuesOf(row);
  row.querySelectorAll(".correction, textarea").forEach(item => item.remove());
  row.dataset.state = "accepted";
  fieldsOf(row).forEach((field, at) => {
    const answer = field.querySelector(".answer"), value = values[at][1];
    if (!answer.toggleAttribute("data-correction", value !== said(field))) return;
    answer.after(Object.assign(document.createElement("span"), { className: "correction", textContent: value }));
    row.dataset.state = "corrected";
  });
  if (!reviews.has(row.dataset.key)) delete row.dataset.state;
}

function count() {
  exporter.textContent = `Export ${reviews.size} checked`;
  exporter.disabled = !reviews.size;
}

function exportLabels() {
  const lines = [...reviews].map(([key, pairs]) => {
    const line = JSON.parse(key);
    // A field that is named like a key goes under its full name.
    const named = pairs.map(([name, value]) => [Object.hasOwn(line, name) ? `answer.${name}` : name, value]);
    return JSON.stringify({ ...line, ...Object.fromEntries(named) }) + "\n";
  });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(lines, { type: "application/jsonl" }));
  link.download = `${document.title.replace(/\.\w+$/, "")}.labels.jsonl`;
  link.click();
}

function correct(row) {
  mark(row);
  valuesOf(row).forEach(([name, value], at) => {
    fieldsOf(row)[at].append(Object.assign(document.createElement("textarea"), { value, rows: 1, ariaLabel: name }));
  });
  row.querySelector("textarea").focus();
  row.querySelector("textarea").select();
}

function save(row) {
  const pairs = [];
  for (const field of fieldsOf(row)) {
    const input = field.querySelector("textarea"), value = input.value.trim() || "null";
    const [form, advice] = forms[field.dataset.type] ?? [/^/];
    input.setCustomValidity(value === "null" || form.test(value) ? "" : advice);
    if (!input.reportValidity()) return;
    pairs.push([field.dataset.name, value]);
  }
  record(row, pairs);
}

function pick(row, place) {
  const values = valuesOf(row), at = fieldsOf(row).findIndex(field => field.dataset.choices);
  const field = fieldsOf(row)[at], choice = JSON.parse(field?.dataset.choices ?? "[]")[place];
  if (choice === undefined || field.dataset.type === "json") return;
  values[at][1] = choice;
  record(row, values);
}

function filter() {
  const wanted = search.value.toLowerCase();
  const has = (row, list, value) => !value || JSON.parse(row.dataset[list]).includes(value);
  found = rows.filter((row, at) => texts[at].includes(wanted) && has(row, "labels", label.value)
    && has(row, "problems", problem.value) && !(open.checked && row.dataset.state));
  select(0, false);
}

function select(at, scroll = true) {
  if (current?.querySelector("textarea")) mark(current);
  current?.classList.remove("current");
  current = found[at];
  current?.classList.add("current");
  first = at - at % size;
  const page = new Set(found.slice(first, first + size));
  for (const row of rows) if (row.hidden === page.has(row)) row.hidden = !row.hidden;
  place.textContent = page.size ? `${first + 1} to ${first + page.size} of ${found.length}` : "None";
  previous.disabled = first === 0;
  next.disabled = first + size >= found.length;
  enlarge();
  if (scroll) current?.scrollIntoView({ block: "nearest" });
}

function move(by) {
  select(Math.max(0, Math.min(found.length - 1, found.indexOf(current) + by)));
}

function enlarge() {
  const picture = current?.querySelector(".picture"), readable = picture?.dataset.readable;
  const image = zoom.querySelector("img"), small = picture?.querySelector("img");
  if (zoom.hidden) return;
  image.hidden = !small;
  if (small) image.src = readable ? `data:image/webp;base64,${readable}` : small.src;
  zoom.querySelector("p").textContent = readable || !small || small.naturalWidth > 128 ? "" : "Only a thumbnail is stored. Raise --zoom-rows.";
}

function toggleZoom(on = zoom.hidden) {
  zoom.hidden = !on;
  move(0);
}

document.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const moving = {
    j: () => move(1), ArrowDown: () => move(1), k: () => move(-1), ArrowUp: () => move(-1),
    z: () => toggleZoom(), Escape: () => toggleZoom(false),
  };
  const checking = current?.querySelector(".field") && {
    a: () => record(current, valuesOf(current)), c: () => correct(current), u: () => record(current, null),
    ...Object.fromEntries([1, 2, 3, 4, 5].map(digit => [digit, () => pick(current, digit - 1)])),
  };
  const editing = { Enter: !event.shiftKey && (() => save(current)), Escape: () => mark(current) };
  const searching = { Enter: () => search.blur() };
  const keys = event.target === search ? searching
    : event.target.matches("textarea") ? editing
    : event.target.matches("select") ? {} : { ...moving, ...checking };
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});
document.getElementById("answers").addEventListener("click", event => {
  const row = event.target.closest(".entry");
  if (row && row !== current) select(found.indexOf(row), false);
  if (event.target.closest(".picture")) toggleZoom(true);
});
for (const button of document.querySelectorAll("button.kind"))
  button.addEventListener("click", () => {
    problem.value = button.value;
    filter();
  });
for (const control of [label, problem, open])
  control.addEventListener("change", () => {
    control.blur();
    filter();
  });
search.addEventListener("input", filter);
zoom.querySelector("img").addEventListener("click", () => zoom.classList.toggle("full"));
previous.addEventListener("click", () => select(first - size));
next.addEventListener("click", () => select(first + size));
exporter.addEventListener("click", exportLabels);
addEventListener("storage", load);
load();
filter();
