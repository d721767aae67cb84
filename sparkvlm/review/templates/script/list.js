// Decides which rows are on show and in what order, and which one the keys act on.

const ORDER = `${HISTORY} order`;  // it survives a reload, or a random sample would go on with the hardest rows

let found = [];  // the rows that pass the filters
let first = 0;  // the place in `found` of the first row on show
let current = null;

const onShow = () => found.slice(first, first + settings.pageRows);

function loadOrder() {
  withStorage(() => byId("order").value = sessionStorage.getItem(ORDER) ?? byId("order").value);
}

function storeOrder() {
  withStorage(() => sessionStorage.setItem(ORDER, byId("order").value));
}

function searchedText(row) {
  return [row.name, ...row.fields.flatMap(field => [field.answer, labelOf(field)])].join("\n").toLowerCase();
}

function filter() {
  const wanted = byId("search").value.trim().toLowerCase(), onlyOpen = byId("open").checked;
  const label = byId("label").value, problem = byId("problem").value;
  found = settings.orders[byId("order").value].map(at => rows[at]).filter(row =>
    (!wanted || searchedText(row).includes(wanted))
    && (!label || row.labels.includes(label))
    && (!problem || row.problems.includes(problem))
    && !(onlyOpen && row.fields.every(isMarked)));
  showFrom(0);
  select(found[0]);
}

function showFrom(place) {
  first = place;
  const shown = onShow();
  for (const row of rows) if (!row.node.hidden) row.node.hidden = true;
  for (const row of shown) {
    row.node.hidden = false;
    drawRow(row);
  }
  byId("answers").append(...shown.map(row => row.node));
  byId("place").textContent = shown.length ? `${first + 1}–${first + shown.length} of ${found.length}` : "No rows";
  byId("previous").disabled = first === 0;
  byId("next").disabled = first + shown.length >= found.length;
}

function select(row = null) {
  if (row === current) return;
  current?.fields.forEach(leaveEditor);
  current?.node.classList.remove("current");
  current = row;
  current?.node.classList.add("current");
  drawZoom();
}

function goTo(place) {
  if (!found[place]) return;
  if (found[place].node.hidden) showFrom(place - place % settings.pageRows);
  select(found[place]);
  const { top, bottom } = clearArea();
  current.node.scrollIntoView({ block: current.node.offsetHeight > bottom - top ? "start" : "nearest" });
}

// The part of the window that neither the bar nor the zoom covers.
function clearArea() {
  const zoom = byId("zoom").getBoundingClientRect(), isBelow = zoom.height && zoom.left === 0;
  return { top: Math.max(0, byId("bar").getBoundingClientRect().bottom), bottom: isBelow ? zoom.top : innerHeight };
}

function isVisible(row) {
  const { top, bottom } = clearArea(), box = row.node.getBoundingClientRect();
  const seen = Math.min(bottom, box.bottom) - Math.max(top, box.top);
  return seen > 0 && seen >= Math.min(0.75 * box.height, 0.4 * (bottom - top));
}

// Runs a key's action only on a row that can be seen. Otherwise the key only shows which row is next.
function ifVisible(action) {
  if (!current) return;
  if (isVisible(current)) return action(current);
  goTo(found.indexOf(onShow().find(isVisible) ?? current));
}

function move(by) {
  goTo(found.indexOf(current) + by);
}
