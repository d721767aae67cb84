// Writes and reads CSV. An apostrophe goes before text that a spreadsheet would run, as in jobs/exported_csv.py.

const isFormula = text => /^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|^[\t\r]/.test(text);

function csvOf(records) {
  const names = [...new Set(records.flatMap(Object.keys))];
  const cell = text => `"${isFormula(text) && !/^-[\d.]+$/.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const lines = [names, ...records.map(record => names.map(name => Object.hasOwn(record, name) ? record[name] : ""))];
  return "\ufeff" + lines.map(line => line.map(cell).join(",") + "\r\n").join("");
}

function recordsInCsv(text) {
  const header = text.split("\n", 1)[0];
  const delimiter = [",", ";", "\t"].sort((one, other) => header.split(other).length - header.split(one).length)[0];
  const cells = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|([^${delimiter}\r\n]*))(${delimiter}|\r\n?|\n|$)`, "g");
  const lines = [[]];
  for (const [, quoted, bare, end] of text.matchAll(cells)) {
    const cell = quoted?.replaceAll('""', '"') ?? bare;
    lines.at(-1).push(cell.startsWith("'") && isFormula(cell.slice(1)) ? cell.slice(1) : cell);
    if (end !== delimiter) lines.push([]);
  }
  const [names = [], ...body] = lines.filter(line => line.some(cell => cell.trim()));
  const isTooLong = line => line.slice(names.length).some(Boolean);
  if (body.some(isTooLong)) throw new Misfit("A line has more cells than the header.");
  return body.map(line => Object.fromEntries(names.map((name, at) => [name, line[at]])));
}
