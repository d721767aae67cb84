// Reads the rows from the page's markup, and draws their marks.

function readField(node, row) {
  const { name, question, form, outlines = "[]" } = node.dataset;
  return {
    node, row, name, question,
    id: `${PREFIX}${row.image} ${question}`,
    form: settings.forms[form],
    answer: node.querySelector(".answer").textContent,
    outlines: JSON.parse(outlines),
    editor: null,
  };
}

function readRow(node) {
  const { key, image, labels, problems } = node.dataset;
  const row = { node, image, key: JSON.parse(key), labels: JSON.parse(labels), problems: JSON.parse(problems) };
  row.name = node.querySelector(".name").textContent;
  row.isDocument = node.classList.contains("document");
  row.fields = [...node.querySelectorAll(".field")].map(field => readField(field, row));
  return row;
}

const rows = [...byId("answers").children].map(readRow);
const allFields = rows.flatMap(row => row.fields);
const labelOf = field => markOf(field) ?? field.answer;
const isMarked = field => markOf(field) !== undefined;
const isCorrected = field => !isSame(field.form, labelOf(field), field.answer);
const markedRows = () => rows.filter(row => row.fields.some(isMarked));

function stateOf(row) {
  if (!row.fields.some(isMarked)) return "";
  if (!row.fields.every(isMarked)) return "partly checked";
  return row.fields.some(isCorrected) ? "corrected" : "accepted";
}

// The names of the marks that no field of this page has.
function otherMarks() {
  const used = new Set(allFields.filter(isMarked).map(field => field.id));
  return [...marks.keys()].filter(name => !used.has(name));
}

function drawField(field) {
  const { node, form } = field, label = labelOf(field), corrected = isCorrected(field);
  node.dataset.state = corrected ? "corrected" : isMarked(field) ? "accepted" : "";
  node.querySelector(".answer").textContent = displayed(form, field.answer);
  node.querySelector(".correction").textContent = corrected && !field.editor ? displayed(form, label) : "";
  const chosen = form.type === "tags" ? tagsIn(label) : [label];
  for (const choice of node.querySelectorAll(".choice")) choice.ariaPressed = chosen.includes(choice.value);
}

// Only the rows on show are drawn, so that a page of 10,000 opens quickly.
function drawRow(row) {
  if (!row.fields.length) return;
  if (!row.node.querySelector(".actions")) row.node.append(byId("row-actions").content.cloneNode(true));
  const state = row.node.dataset.state = stateOf(row);
  row.node.querySelector(".state").textContent = state;
  row.node.querySelector("[data-action=clear]").disabled = !state;
  row.fields.forEach(drawField);
}

function drawMarks() {
  const count = markedRows().length, others = otherMarks().length;
  rows.filter(row => !row.node.hidden).forEach(drawRow);
  byId("export").textContent = `Export ${count}`;
  for (const id of ["export", "export-csv", "clear-all"]) byId(id).disabled = !count;
  byId("undo").disabled = !steps.length;
  byId("others").hidden = !others;
  byId("others-count").textContent = others;
}
