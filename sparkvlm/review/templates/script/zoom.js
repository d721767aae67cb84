// The current row's large image. On a document it outlines the values, and a click on a word corrects a field.

const SCALES = [1, 1.5, 2.25, 3.4];
const READABLE_WIDTH = 750;  // in pixels; on a narrower page the words are too small to tap

let scaleAt = 0;

function placed(node, [left, top, right, bottom]) {
  const percent = share => `${100 * share}%`;
  Object.assign(node.style, {
    left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top),
  });
  return node;
}

function outlinesOn(number) {
  return current.fields.flatMap(field => field.outlines.filter(([, page]) => page === number).map(([path, , box]) => {
    const node = placed(element("div", { className: "outline" }), box);
    Object.assign(node.dataset, { name: field.name, path });
    return node;
  }));
}

function sheetOf([number, image, [width, height], words]) {
  const src = image ? `data:image/webp;base64,${image}` : current.node.querySelector("img").src;
  const buttons = words.map(([text, box, values]) => {
    const node = element("button", { type: "button", className: "word", title: text, tabIndex: -1 });
    node.onclick = () => useWord(node, values);
    return placed(node, box);
  });
  const picture = element("img", { src, width, height, alt: `Page ${number} of ${current.name}` });
  const sheet = element("div", { className: "sheet" }, picture, ...outlinesOn(number), ...buttons);
  sheet.classList.toggle("photo", !current.node.matches(".document, .page"));  // which is first shown whole
  sheet.style.setProperty("--shape", width / height);
  return sheet;
}

function drawZoom() {
  if (byId("zoom").hidden) return;
  const picture = current?.node.querySelector(".picture"), small = picture?.querySelector("img");
  const pages = JSON.parse(picture?.dataset.pages ?? "[]");
  const advice = small ? "Only a thumbnail is stored. Raise --zoom-rows." : "There is no image to show.";
  const instead = [element("p", { className: "note" }, advice), small?.cloneNode() ?? ""];
  byId("sheets").replaceChildren(...pages.length ? pages.map(sheetOf) : instead);
  byId("sheets").scrollTo(0, 0);
  byId("zoom-field").hidden = !current?.isDocument;
  byId("zoom-field").replaceChildren(
    new Option("Field…", ""), ...(current?.fields ?? []).map(field => new Option(field.name, field.name)));
  showActive();
}

function setZoom(isOpen) {
  if (isOpen !== byId("zoom").hidden) return;
  byId("zoom").hidden = !isOpen;
  const readable = SCALES.findIndex(scale => scale * byId("sheets").clientWidth >= READABLE_WIDTH);
  setScale(current?.isDocument && innerWidth < READABLE_WIDTH ? readable : 0);
  drawZoom();
  move(0);
}

function setScale(at) {
  scaleAt = Math.max(0, Math.min(SCALES.length - 1, at));
  byId("sheets").style.setProperty("--scale", SCALES[scaleAt]);
  showActive();
}

// Highlights the outline of the value that is being corrected, and scrolls to it.
function showActive() {
  const sheets = byId("sheets"), path = active?.input?.dataset.path ?? "";
  const own = [...sheets.querySelectorAll(".outline")]
    .filter(({ dataset }) => dataset.name === active?.field.name && dataset.path.startsWith(path));
  for (const node of sheets.querySelectorAll(".active")) node.classList.remove("active");
  for (const node of [...own, ...active?.words ?? []]) node.classList.add("active");
  byId("zoom-field").value = active?.field.name ?? "";
  if (!own.length || active.words.size) return;
  const box = own[0].getBoundingClientRect(), view = sheets.getBoundingClientRect();
  const offCentre = (start, end) => (box[start] + box[end] - view[start] - view[end]) / 2;
  sheets.scrollBy(offCentre("left", "right"), offCentre("top", "bottom"));
}

// A number or a date takes one click. A text is made of all the words clicked, in reading order.
function useWord(node, values) {
  if (!active?.input?.isConnected) return say("First choose the field, or the cell, that this word belongs in.");
  const { field, input, words } = active, type = input.dataset.type;
  if (type !== "text") words.clear();
  if (!words.delete(node)) words.add(node);
  const clicked = [...byId("sheets").querySelectorAll(".word")].filter(word => words.has(word));
  input.value = values[type === "integer" ? "number" : type] ?? clicked.map(word => word.title).join(" ");
  say("");
  saveEditor(field);
  showActive();
}
