// The inputs in which a field is corrected. What is typed is never dropped: it is saved, or it stays with its error.

const MOST_LISTED = 60;

let active = null;  // the field and the input that a click on a word fills, and the words clicked so far

// `path` finds the value's outline on the document.
function inputFor(field, type, label, path = "") {
  const isLong = !path && ["text", "list", "object"].includes(type);
  const input = element(isLong ? "textarea" : "input", { value: label === NULL ? "" : label, spellcheck: false });
  Object.assign(input, { ariaLabel: field.name + path, autocapitalize: "off", onfocus: () => activate(field, input) });
  Object.assign(input.dataset, { type, path });
  return input;
}

// Each editor has its nodes, and `read`, which gives the label as it is typed.
function textEditor(field) {
  const input = inputFor(field, field.form.type, labelOf(field));
  return { nodes: [input], read: () => input.value };
}

function choiceEditor(field) {
  const { type, choices } = field.form, list = element("div", { className: "choices" });
  const input = inputFor(field, type, "");
  const fitting = () => choices.filter(choice => choice.toLowerCase().includes(input.value.trim().toLowerCase()));
  const offer = (value, text = value) => element("button", { type: "button", className: "choice", value }, text);
  const fill = () => {
    list.replaceChildren(...fitting().slice(0, MOST_LISTED).map(choice => offer(choice)));
    if (type === "choice") list.append(offer(NULL, "None of these"));
  };
  const read = () => {
    if (!input.value.trim()) return labelOf(field);
    const typed = fitting().length === 1 ? fitting()[0] : input.value;
    return type === "tags" ? JSON.stringify([...tagsIn(labelOf(field)), typed]) : typed;
  };
  Object.assign(input, { placeholder: `Find among ${choices.length} choices`, oninput: fill });
  fill();
  return { nodes: [input, list], read };
}

function linesEditor(field) {
  const { columns } = field.form, body = element("tbody");
  const add = (line, at) => {
    const inputs = columns.map(([name, type]) => inputFor(field, type, asLabel(line?.[name]), `[${at}].${name}`));
    const cells = [...inputs, button("×", () => remove(node), "remove")].map(cell => element("td", {}, cell));
    const node = body.appendChild(element("tr", {}, ...cells));
  };
  const remove = node => {
    node.remove();
    saveEditor(field);
  };
  const cellsOf = node => [...node.querySelectorAll("input")].map((input, at) => [columns[at][0], input.value.trim()]);
  const read = () =>
    JSON.stringify([...body.rows].map(cellsOf).filter(cells => cells.some(([, text]) => text)).map(Object.fromEntries));
  (parsed(labelOf(field)) ?? []).forEach(add);
  const head = element("thead", {}, element("tr", {}, ...columns.map(([name]) => element("th", {}, name))));
  return { nodes: [element("table", {}, head, body), button("Add a line", () => add({}, body.rows.length))], read };
}

function openEditor(field) {
  if (!field.editor) {
    const { type } = field.form, make = { choice: choiceEditor, tags: choiceEditor, lines: linesEditor }[type];
    const { nodes, read } = (make ?? textEditor)(field);
    const advice = TYPES[type][0] + (make ? "" : " Leave it empty for no value.");
    const hint = element("div", { className: "note hint" }, advice);
    const buttons = [button("Save", () => finishEditor(field)), button("Close", () => closeEditor(field))];
    const node = element("div", { className: "editor" }, ...nodes, ...buttons, hint);
    // Its buttons leave the focus where it is, or Close would first save what it is meant to drop.
    node.onmousedown = event => void (event.target.closest("button") && event.preventDefault());
    node.addEventListener("focusout", event => node.contains(event.relatedTarget) || keepTyped(field));
    field.editor = { node, hint, read, saved: read() };
    field.node.append(node);
    drawField(field);
  }
  activate(field, field.form.type === "lines" ? null : firstInput(field));
}

const firstInput = field => field.editor.node.querySelector("input, textarea");

function activate(field, input) {
  active = { field, input, words: new Set() };
  showActive();
}

// Returns whether the label was saved. If not, the editor says why.
function saveEditor(field) {
  const { editor, form } = field, text = editor.read();
  try {
    if (canMark(field.row)) setLabels([[field, checked(form, text)]]);
    editor.saved = editor.read();
    editor.node.classList.remove("invalid");
    return true;
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
    editor.node.classList.add("invalid");
    if (form.type === "lines") editor.hint.textContent = error.message;
    return false;
  }
}

// Returns whether nothing that was typed is left unsaved.
function keepTyped(field) {
  const { editor } = field;
  const isUntouched = editor && (editor.read() === editor.saved || editor.read() === labelOf(field));
  if (isUntouched) editor.node.classList.remove("invalid");
  return !editor || isUntouched || saveEditor(field);
}

function closeEditor(field) {
  const { editor } = field;
  field.editor = null;
  editor?.node.remove();
  drawField(field);
  if (active?.field !== field) return;
  active = null;
  showActive();
}

function leaveEditor(field) {
  if (field.editor && keepTyped(field)) closeEditor(field);
}

function finishEditor(field) {
  const isSaved = saveEditor(field);
  if (isSaved) closeEditor(field);
  return isSaved;
}
