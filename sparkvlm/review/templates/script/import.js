// Turns a labels file into marks, and says what it leaves out.

function textOf(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Misfit("It is not UTF-8. Save it as 'CSV UTF-8'.");
  }
}

function recordsInJsonLines(text) {
  const records = text.split("\n").filter(line => line.trim()).map(parsed);
  if (!records.every(isObject)) throw new Misfit("Each line must be a JSON object.");
  return records;
}

// What an exported record says of its image and its questions. Other records fit any.
function originOf(record) {
  const found = /^v(\d+)(?: image=(\S+) questions=(\S*))?/.exec(record[settings.markColumn]);
  const [, version, image, questions] = found ?? [];
  if (version > settings.version) throw new Misfit("A newer release of sparkvlm exported it.");
  const kindOf = id => /^(\w+-)?/.exec(id ?? "row-")[0];  // a hash of a file, of pixels, or only of its row
  return {
    image,
    shows: row => image === row.image || kindOf(image) === "row-" || kindOf(image) !== kindOf(row.image),
    asked: field => !questions || questions.split(",").includes(field.question),
  };
}

// Gives pairs of a field and a label, such pairs for a question that has changed, and a reason for each one left out.
function sortLabels(records) {
  const fitting = [], reworded = [], reasons = [];
  const rowsOf = rowFinder(), labelIn = labelFinder(records), byImage = Map.groupBy(rows, row => row.image);
  for (const record of records) {
    const origin = originOf(record), keyed = rowsOf(record), cells = cellsIn(record, plain);
    const moved = byImage.get(origin.image)?.find(row => row.fields.some(origin.asked));
    const row = keyed.length === 1 && origin.shows(keyed[0]) ? keyed[0] : moved;
    const fields = row?.fields.filter(field => labelIn(cells, field) !== undefined) ?? [];
    if (!row) reasons.push(["fit no row", "are of an image that has changed"][keyed.length] ?? "fit several rows");
    else if (!fields.length) reasons.push("have no value under an answer's name");
    for (const field of fields) {
      const given = labelIn(cells, field), label = given === field.answer ? given : fitted(field.form, given);
      if (label === undefined) reasons.push(`are not among the choices, or not of the type, of ${field.name}`);
      else (origin.asked(field) ? fitting : reworded).push([field, label]);
    }
  }
  return { fitting, reworded, reasons };
}

async function importLabels(file) {
  try {
    if (!/\.(csv|tsv|jsonl|ndjson)$/i.test(file.name)) throw new Misfit("Save the labels as .csv, .tsv or .jsonl.");
    const read = /\.[ct]sv$/i.test(file.name) ? recordsInCsv : recordsInJsonLines;
    const { fitting, reworded, reasons } = sortLabels(read(textOf(await file.arrayBuffer())));
    const question = `${reworded.length} label(s) were made for another prompt or other choices. Import those too?`;
    if (reworded.length && confirm(question)) fitting.unshift(...reworded);
    else reasons.push(...reworded.map(() => "were made for another question"));
    const counts = [...Map.groupBy(reasons, reason => reason)].map(([reason, all]) => `${all.length} that ${reason}`);
    allFields.forEach(leaveEditor);
    say(`Imported ${fitting.length} label(s).` + (counts.length ? ` Left out ${counts.join("; ")}.` : ""));
    setLabels(fitting);
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
    say(`${file.name} was not imported. ${error.message}`);
  }
}
