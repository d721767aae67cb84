// Checks a label against its field's form. Labels are text, as `evaluate` and `learn` read them.

const NULL = "null";

class Misfit extends Error {}

const matching = pattern => text => pattern.test(text) && text;

function isDate(text) {
  const day = new Date(`${text}T00:00Z`);
  return /^\d{4}-\d\d-\d\d$/.test(text) && !isNaN(day) && day.toISOString().startsWith(text);
}

const isClock = text => /^[T ]([01]\d|2[0-3])(:[0-5]\d){1,2}(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)?$/.test(text);
const isObject = value => value?.constructor === Object;

// Numbers keep their digits, as text. The result is undefined if the text is no JSON.
function parsed(text) {
  try {
    return JSON.parse(text, (_, value, json) => typeof value === "number" ? json?.source ?? String(value) : value);
  } catch {
    return undefined;
  }
}

const asLabel = value => typeof value === "string" ? value : JSON.stringify(value ?? null);

function choiceIn(form, text) {
  const lower = text.trim().toLowerCase();
  return form.choices.includes(text) ? text : form.choices.find(choice => choice.toLowerCase() === lower);
}

const readChoice = (text, form) => choiceIn(form, text) ?? (text.toLowerCase() === "none of these" && NULL);

function tagsIn(label) {
  const array = label === NULL || !label ? [] : parsed(label);
  return Array.isArray(array) ? array.map(asLabel) : label.split(label.includes("|") ? "|" : ",");
}

function readTags(text, form) {
  const tags = tagsIn(text).map(tag => choiceIn(form, tag));
  return !tags.includes(undefined) && JSON.stringify(form.choices.filter(choice => tags.includes(choice)));
}

function readLines(text, form) {
  const lines = parsed(text), names = form.columns.map(([name]) => name);
  const isLine = line => isObject(line) && Object.keys(line).every(name => names.includes(name));
  const cell = (line, name, type) => {
    const label = checked({ type }, asLabel(line[name]));
    return [name, label === NULL ? null : label];
  };
  return Array.isArray(lines) && lines.every(isLine)
    && JSON.stringify(lines.map(line => Object.fromEntries(form.columns.map(column => cell(line, ...column)))));
}

// For each type, how to write it, and a function that gives the label, or nothing if the text is not one.
const TYPES = {
  text: ["Type the right text.", text => text],
  integer: ["Write a whole number, as 1234.", text => /^-?\d+(\.0*)?$/.test(text) && text.split(".")[0]],
  number: ["Write a number as 1234.50.", matching(/^-?\d+(\.\d+)?(e[+-]?\d+)?$/)],
  boolean: ["Write true or false.", matching(/^(true|false)$/)],
  date: ["Write a real date, as 2018-12-25.", text => isDate(text) && text],
  time: ["Write a time as 2018-12-25 20:13.", text => isDate(text.slice(0, 10)) && isClock(text.slice(10)) && text],
  list: ['Write a JSON array, as ["a", "b"].', text => Array.isArray(parsed(text)) && text],
  object: ['Write a JSON object, as {"a": 1}.', text => isObject(parsed(text)) && text],
  choice: ["Pick one of the choices.", readChoice],
  tags: ["Pick the tags that apply.", readTags],
  lines: ["Correct the cells, or add and remove lines.", readLines],
};

// The label in its usual spelling. Empty text means that there is no value. Throws a Misfit.
function checked(form, text) {
  const [advice, read] = TYPES[form.type], trimmed = text.trim();
  if (form.type === "choice" && form.choices.includes(text)) return text;
  if (!trimmed || trimmed === NULL) return form.type === "tags" ? "[]" : NULL;
  const label = read(trimmed, form);
  if (!label) throw new Misfit(advice);
  return label;
}

// As `checked`, but a label that does not fit gives undefined.
function fitted(form, text) {
  try {
    return checked(form, text);
  } catch (error) {
    if (!(error instanceof Misfit)) throw error;
  }
}

function isSame(form, one, other) {
  const usual = text => {
    const label = fitted(form, text) ?? text;
    return form.type === "number" ? label.replace(/\.0*$|(\.\d*[1-9])0+$/, "$1") : label;
  };
  return one === other || usual(one) === usual(other);
}

function displayed(form, label) {
  if (label === NULL) return form.type === "choice" ? "(none of these)" : "(none)";
  if (form.type === "tags") return tagsIn(label).join(", ") || "(no tags)";
  if (form.type !== "lines") return label || "(empty)";
  const shown = line => Object.values(line ?? {}).map(cell => cell ?? "–").join(" · ");
  return parsed(label).map(shown).join("\n") || "(none)";
}
