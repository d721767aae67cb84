// Keeps the marks in the browser. Each is stored alone, so that two tabs lose nothing.

const { identity } = document.body.dataset;
const PREFIX = `sparkvlm-2 ${identity} `;  // then the image's id and the question's
const PREFIX_1 = `sparkvlm ${identity} `;  // then the row's key, which says nothing of its image or its question
// Undo survives a reload, but not a new report, on which it might change marks that are not shown.
const HISTORY = `sparkvlm-history ${document.querySelector("script[nonce]").nonce}`;
const HISTORY_STEPS = 200, HISTORY_LENGTH = 200_000;

const marks = new Map();  // from a name in the storage to its text
let steps = [];  // for each change, the names with the texts that they had before

function withStorage(action) {
  try {
    action();
  } catch {
    say("This browser cannot keep your marks. Export them before you close the page.");
  }
}

function loadMarks() {
  withStorage(() => {
    const names = Object.keys(localStorage).filter(name => name.startsWith(PREFIX) || name.startsWith(PREFIX_1));
    marks.clear();
    for (const name of names) marks.set(name, localStorage.getItem(name));
  });
}

function loadSteps() {
  withStorage(() => steps = JSON.parse(sessionStorage.getItem(HISTORY)) ?? []);
}

// A large import may not fit in the storage. It can then be undone only until a reload.
function storeSteps() {
  withStorage(() => {
    const text = JSON.stringify(steps.slice(-HISTORY_STEPS));
    sessionStorage.setItem(HISTORY, text.length < HISTORY_LENGTH ? text : "[]");
  });
}

// A mark that the field's type no longer allows counts as absent.
function markOf(field) {
  const label = marks.has(field.id) ? JSON.parse(marks.get(field.id)).label : undefined;
  return label === undefined || label === field.answer ? label : fitted(field.form, label);
}

function writeMarks(changes) {
  for (const [name, text] of changes) {
    if (text) marks.set(name, text);
    else marks.delete(name);
    withStorage(() => text ? localStorage.setItem(name, text) : localStorage.removeItem(name));
  }
  storeSteps();
  drawMarks();
}

// One step that can be undone. A null text removes the mark.
function changeMarks(changes) {
  const real = changes.filter(([name, text]) => text !== (marks.get(name) ?? null));
  if (real.length) steps.push(real.map(([name]) => [name, marks.get(name) ?? null]));
  writeMarks(real);
}

// Takes pairs of a field and its label. The key and the name are for saving the mark once its row is gone.
function setLabels(pairs) {
  changeMarks(pairs.map(([{ id, row, name }, label]) => [id, JSON.stringify({ key: row.key, name, label })]));
}

function removeMarks(names) {
  changeMarks(names.map(name => [name, null]));
}

// Returns the names of the marks that it changed back.
function undoStep() {
  const changes = steps.pop() ?? [];
  writeMarks(changes);
  return changes.map(([name]) => name);
}
