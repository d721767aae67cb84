// Finds the row and the field that a record of a labels file is for, as jobs/labels.py does for `evaluate`.

const LABEL_NAMES = ["label", "expected"];  // of a column that is surely no model's answer

const plain = name => name.replace(/[^\p{L}\p{N}]/gu, "").toLowerCase();
const keyName = name => settings.pathNames.includes(plain(name)) ? "path" : plain(name);
const usualPath = text => text.normalize().replaceAll("\\", "/").replace(/^(file:\/+|\.\/|\/+)/, "");
const fileName = text => usualPath(text).split("/").at(-1);

// A record's filled cells, as text. `rename` says which names count as the same, and the first of those is kept.
function cellsIn(record, rename) {
  const filled = Object.entries(record).filter(([, cell]) => asLabel(cell ?? "").trim());
  return new Map(filled.reverse().map(([name, cell]) => [rename(name), asLabel(cell)]));
}

// Returns a function that gives the rows with a record's key. The end of a path is enough.
function rowFinder() {
  const keys = new Map(rows.map(row => [row, cellsIn(row.key, keyName)]));
  const names = [...new Set([...keys.values()].flatMap(key => [...key.keys()]))];
  const indexBy = name => Map.groupBy(rows, row => fileName(keys.get(row).get(name) ?? ""));
  const indexes = new Map(names.map(name => [name, indexBy(name)]));
  return record => {
    const theirs = cellsIn(record, keyName), hasId = theirs.has("rowid") && indexes.has("rowid");
    const shared = names.filter(name => theirs.has(name) && !(hasId && name === "path"));
    const lead = shared.find(name => name !== "page");
    const near = indexes.get(lead)?.get(fileName(theirs.get(lead))) ?? [];
    const having = isSamePath => near.filter(row => shared.every(name => {
      const ours = keys.get(row).get(name) ?? (name === "page" ? "1" : ""), given = theirs.get(name).trim();
      return name === "path" ? isSamePath(usualPath(ours), usualPath(given)) : ours === given;
    }));
    const exact = having((ours, given) => ours === given);
    return exact.length ? exact : having((ours, given) => ours.endsWith(`/${given}`));
  };
}

// The names of the columns that may hold a field's label, the likeliest first.
function namesFor({ row, name }) {
  const lastPart = text => text.split(".").at(-1), short = lastPart(name);
  const isShortEnough = row.fields.filter(other => lastPart(other.name) === short).length === 1;
  const own = [name, ...isShortEnough ? [short] : []].filter(one => !Object.hasOwn(row.key, one));
  return [`answer.${name}`, ...own, ...row.fields.length === 1 ? ["answer", "labels", ...LABEL_NAMES] : []].map(plain);
}

// Returns a function that gives a field's label among a record's cells. In a copy of an output, the model's answer
// stands beside a column of labels, and only those count.
function labelFinder(records) {
  const filled = records.map(record => [...cellsIn(record, plain).keys()]);
  const beside = new Set(filled.filter(names => LABEL_NAMES.some(one => names.includes(one))).flat());
  return (cells, field) => {
    const names = namesFor(field), hasAnswers = names.some(one => !LABEL_NAMES.includes(one) && beside.has(one));
    return cells.get((field.row.fields.length === 1 && hasAnswers ? LABEL_NAMES : names).find(one => cells.has(one)));
  };
}
