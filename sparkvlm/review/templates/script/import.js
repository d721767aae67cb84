// Turns a labels file into marks, and says what it leaves out.

const SOLE_NAMES = ["label", "labels", "answer", "expected"];

const plain = name => name.replace(/[^\p{L}\p{N}]/gu, "").toLowerCase();
const keyName = name => settings.pathNames.includes(plain(name)) ? "path" : plain(name);
const usualPath = text => text.normalize().replaceAll("\\", "/").replace(/^(file:\/+|\.\/|\/+)/, "");
const fileName = text => usualPath(text).split("/").at(-1);

function recordsInJsonLines(text) {
  const records = text.split("\n").filter(line => line.trim()).map(parsed);
  if (!records.every(isObject)) throw new Misfit("Each line must be a JSON object.");
  return records;
}

// A record's filled cells, as text. `rename` says which names count as the same.
function cellsIn(record, rename) {
  const filled = Object.entries(record).filter(([, cell]) => cell !== null && asLabel(cell ?? "").trim());
  return new Map(filled.reverse().map(([name, cell]) => [rename(name), asLabel(cell)]));
}

// Returns a function that gives the rows with a record's key. As in `evaluate`, the end of a path is enough.
function rowFinder() {
  const keys = new Map(rows.map(row => [row, cellsIn(row.key, keyName)]));
  const indexBy = name => Map.groupBy(rows, row => fileName(keys.get(row).get(name) ?? ""));
  const names = [...new Set([...keys.values()].flatMap(key => [...key.keys()]))];
  const indexes = new Map(names.map(name => [name, indexBy(name)]));
  return record => {
    const theirs = cellsIn(record, keyName);
    const shared = names.filter(name => theirs.has(name) && !(name === "path" && theirs.has("rowid") && indexes.has("rowid")));
    const lead = shared.find(name => name !== "page");
    const near = indexes.get(lead)?.get(fileName(theirs.get(lead))) ?? [];
    const having = fits => near.filter(row => shared.every(name => {
      const [ours, given] = [keys.get(row).get(name) ?? (name === "page" ? "1" : ""), theirs.get(name)];
      return name === "path" ? fits(usualPath(ours), usualPath(given)) : ours === given.trim();
    }));
    const exact = having((ours, given) => ours === given);
    return exact.length ? exact : having((ours, given) => ours.endsWith(`/${given}`));
  };
}

function labelIn(cells, field) {
  const { row, name } = field, short = name.split(".").at(-1);
  const isShortEnough = row.fields.filter(other => other.name.split(".").at(-1) === short).length === 1;
  const own = [name, ...isShortEnough ? [short] : []].filter(one => !Object.hasOwn(row.key, one));
  const names = [`answer.${name}`, ...own, ...row.fields.length === 1 ? SOLE_NAMES : []];
  return cells.get(names.map(plain).find(one => cells.has(one)));
}

// Sorts a file's labels into pairs of a field and a label, such pairs for a changed question, and reasons to leave out.
function sortLabels(records) {
  const fitting = [], reworded = [], reasons = [], rowsOf = rowFinder(), byImage = Map.groupBy(rows, row => row.image);
  for (const record of records) {
    const [, version, image, questions] = /^v(\d+)(?: image=(\S+) questions=(\S*))?/.exec(record[settings.markColumn]) ?? [];
    if (version > settings.version) throw new Misfit("A newer release of sparkvlm exported it.");
    const keyed = rowsOf(record), same = byImage.get(image) ?? [], cells = cellsIn(record, plain);
    // An image that has moved is known by its content and its question.
    const isAsked = field => !questions || questions.split(",").includes(field.question);
    const row = keyed.length === 1 && (!same.length || same.includes(keyed[0])) ? keyed[0] : same.find(one => one.fields.some(isAsked));
    const fields = row?.fields.filter(field => labelIn(cells, field) !== undefined);
    if (!row) reasons.push(keyed.length > 1 ? "fit several rows" : "fit no row of this page");
    else if (image && image !== row.image && ![image, row.image].some(id => id.startsWith("row-"))) reasons.push("are of an image that has changed");
    else if (!fields.length) reasons.push("have no column that is named like an answer");
    else for (const field of fields) {
      const given = labelIn(cells, field), label = given === field.answer ? given : fitted(field.form, given);
      if (label === undefined) reasons.push(`are not among the choices, or not of the type, of ${field.name}`);
      else (isAsked(field) ? fitting : reworded).push([field, label]);
    }
  }
  return { fitting, reworded, reasons };
}

async function importLabels(file) {
  try {
    if (!/\.(csv|tsv|jsonl|ndjson)$/i.test(file.name)) throw new Misfit("Save the labels as .csv, .tsv or .jsonl.");
    const read = /\.[ct]sv$/i.test(file.name) ? recordsInCsv : recordsInJsonLines;
    const { fitting, reworded, reasons } = sortLabels(read(await file.text()));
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
