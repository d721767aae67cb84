// Ties keys and clicks to the actions, and starts the page.

const fieldAt = node => current?.fields.find(field => field.node.contains(node));

function moveOnIfDone(row) {
  if (row.fields.every(isMarked)) move(1);
}

function pickByDigit(row, digit) {
  const choice = row.node.querySelector(`.choice[data-digit="${digit}"]`), field = choice && fieldAt(choice);
  if (field && pick(field, choice.value) && field.form.type === "choice") moveOnIfDone(row);
}

const nextToCorrect = row => row.fields.find(field => !isMarked(field)) ?? row.fields[0];
const onRow = action => () => ifVisible(row => row.fields.length && action(row));

const MOVING_KEYS = { j: 1, ArrowDown: 1, k: -1, ArrowUp: -1 };
const KEYS = {
  a: onRow(row => accept(row) && move(1)),
  c: onRow(row => correct(nextToCorrect(row))),
  x: onRow(clear),
  u: undo,
  z: () => ifVisible(() => setZoom(byId("zoom").hidden)),
  Escape: () => setZoom(false),
  ...Object.fromEntries([..."1234567890"].map(digit => [digit, onRow(row => pickByDigit(row, digit))])),
};

function editorKeys(field, event) {
  const keys = { Escape: () => closeEditor(field) }, { fields } = field.row;
  if (!event.shiftKey) keys.Enter = () => finishEditor(field) && moveOnIfDone(field.row);
  const beside = fields[fields.indexOf(field) + (event.shiftKey ? -1 : 1)];
  if (beside && field.form.type !== "lines") keys.Tab = () => {
    leaveEditor(field);
    correct(beside);
  };
  return keys;
}

function actionFor(event) {
  const { target, key } = event;
  if (target.id === "search") return key === "Enter" && (() => target.blur());
  if (target.matches(".editor :is(input, textarea)")) return editorKeys(fieldAt(target), event)[key];
  if (target.matches("select")) return undefined;
  return key in MOVING_KEYS ? () => ifVisible(() => move(MOVING_KEYS[key])) : KEYS[key];
}

document.addEventListener("keydown", event => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey || event.isComposing) && actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || event.key in MOVING_KEYS) action();
});

const rowAt = node => onShow().find(row => row.node.contains(node));
const ROW_ACTIONS = { accept, clear, correct: row => correct(nextToCorrect(row)) };

// These select the row before an input or a button within it acts.
byId("answers").addEventListener("click", event => select(rowAt(event.target) ?? current), { capture: true });
byId("answers").addEventListener("focusin", ({ target }) => target.matches("input, textarea") && select(rowAt(target)));

byId("answers").addEventListener("click", ({ target }) => {
  const field = fieldAt(target), choice = target.closest(".choice"), isTouch = matchMedia("(hover: none)").matches;
  if (target.closest(".picture")) setZoom(true);
  else if (choice) pick(field, choice.value);
  else if (target.closest(".value, .other") && getSelection().isCollapsed)
    correct(field, !(isTouch && (field.row.isDocument || field.form.choices.length)));
  else ROW_ACTIONS[target.dataset.action]?.(current);
});

const CLICKS = {
  "previous": () => goTo(first - settings.pageRows),
  "next": () => goTo(first + settings.pageRows),
  "undo": undo,
  "export": () => exportLabels("labels.jsonl"),
  "export-csv": () => exportLabels("labels.csv"),
  "import": () => byId("file").click(),
  "clear-all": clearAll,
  "export-others": exportOthers,
  "delete-others": deleteOthers,
  "message-close": () => say(""),
  "zoom-previous": () => move(-1),
  "zoom-next": () => move(1),
  "zoom-out": () => setScale(scaleAt - 1),
  "zoom-in": () => setScale(scaleAt + 1),
  "zoom-close": () => setZoom(false),
};
for (const [id, action] of Object.entries(CLICKS)) byId(id).addEventListener("click", action);

document.addEventListener("click", ({ target }) => {
  if (!target.closest("summary")) byId("more").open = false;
  if (!target.matches("button.kind")) return;
  byId("problem").value = target.value;
  filter();
});
for (const id of ["label", "problem", "order", "open"])
  byId(id).addEventListener("change", ({ target }) => {
    target.blur();
    filter();
  });
byId("order").addEventListener("change", storeOrder);
byId("search").addEventListener("input", filter);
byId("zoom-field").addEventListener("change", ({ target }) => {
  const field = current.fields[target.selectedIndex - 1];
  target.blur();
  if (field) correct(field, false);
});
byId("file").addEventListener("change", async ({ target }) => {
  if (target.files.length) await importLabels(target.files[0]);
  target.value = "";
});
addEventListener("pagehide", () => allFields.forEach(keepTyped));
addEventListener("storage", () => {
  loadMarks();
  drawMarks();
});

loadMarks();
loadSteps();
loadOrder();
filter();
drawMarks();
