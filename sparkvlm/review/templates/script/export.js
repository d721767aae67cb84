// Saves marks as a labels file. docs/formats.md describes it.

// `pairs` are names and labels. A field that is named like a key goes under its full name.
function recordOf(key, pairs, image, questions) {
  const named = pairs.map(([name, label]) => [Object.hasOwn(key, name) ? `answer.${name}` : name, label]);
  const mark = image && { [settings.markColumn]: `v${settings.version} image=${image} questions=${questions}` };
  return { ...key, ...Object.fromEntries(named), ...mark };
}

function download(records, ending) {
  const text = ending.endsWith(".csv") ? csvOf(records) : records.map(record => JSON.stringify(record) + "\n").join("");
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  element("a", { href, download: `${document.title.replace(/\.\w+$/, "")}.${ending}` }).click();
}

function exportLabels(ending) {
  const [unsaved] = allFields.filter(field => !keepTyped(field));
  if (unsaved) say(`What you typed for ${unsaved.name} of ${unsaved.row.name} does not fit, so it is left out.`);
  download(markedRows().map(row => {
    const fields = row.fields.filter(isMarked);
    const pairs = fields.map(field => [field.name, markOf(field)]);
    return recordOf(row.key, pairs, row.image, fields.map(field => field.question));
  }), ending);
}

function exportOthers() {
  download(otherMarks().map(stored => {
    const mark = JSON.parse(marks.get(stored));
    if (stored.startsWith(PREFIX_1)) return recordOf(JSON.parse(stored.slice(PREFIX_1.length)), mark);
    return recordOf(mark.key, [[mark.name, mark.label]], ...stored.slice(PREFIX.length).split(" "));
  }), "earlier.labels.jsonl");
}
