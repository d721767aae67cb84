// What a reviewer does to a row, by key, mouse or touch. Those that mark return whether they did.

function canMark(row) {
  const hasKey = Object.keys(row.key).length > 0;
  if (!hasKey) say("Nothing tells these rows apart. Make the report again, with --key.");
  return hasKey && row.fields.length > 0;
}

// Marks the fields that have no mark yet as right.
function accept(row) {
  const unsaved = row.fields.find(field => !keepTyped(field));
  if (unsaved) firstInput(unsaved)?.focus();
  if (unsaved || !canMark(row)) return false;
  row.fields.forEach(closeEditor);
  setLabels(row.fields.map(field => [field, labelOf(field)]));
  return true;
}

// Picks a choice, or toggles a tag.
function pick(field, choice) {
  if (!canMark(field.row)) return false;
  if (field.form.type === "tags") {
    const tags = new Set(tagsIn(labelOf(field)));
    if (!tags.delete(choice)) tags.add(choice);
    if (field.editor) firstInput(field).value = "";
    setLabels([[field, JSON.stringify(field.form.choices.filter(tag => tags.has(tag)))]]);
  } else {
    closeEditor(field);
    setLabels([[field, choice]]);
  }
  return true;
}

// Without `typing`, a phone's keyboard stays away from the choices and from the document.
function correct(field, typing = true) {
  if (field.row.isDocument) setZoom(true);
  openEditor(field);
  field.editor.node.scrollIntoView({ block: "nearest" });
  if (!typing) return;
  firstInput(field)?.focus();
  firstInput(field)?.select();
}

function clear(row) {
  row.fields.forEach(closeEditor);
  removeMarks(row.fields.map(field => field.id));
}

function clearAll() {
  if (!confirm(`Clear the marks of ${markedRows().length} row(s)?`)) return;
  allFields.filter(field => field.editor).forEach(closeEditor);
  removeMarks(allFields.filter(isMarked).map(field => field.id));
}

function deleteOthers() {
  if (confirm(`Delete ${otherMarks().length} earlier mark(s) from this browser?`)) removeMarks(otherMarks());
}

// Takes the last change back, and shows the row that it was on.
function undo() {
  const names = new Set(undoStep()), fields = allFields.filter(field => names.has(field.id));
  fields.filter(field => field.editor).forEach(closeEditor);
  const changed = new Set(fields.map(field => field.row));
  const row = changed.has(current) ? current : found.find(one => changed.has(one));
  if (row) goTo(found.indexOf(row));
  else if (fields.length) say(`Undid the mark of ${fields[0].row.name}, which the filters hide.`);
}
