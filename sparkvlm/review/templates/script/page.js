// What the other files need of the page: its settings, its elements, and a line for messages.

const byId = id => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);

// Children that are strings become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(text, onclick, className = "") {
  return element("button", { type: "button", onclick, className }, text);
}

function say(text) {
  byId("message").hidden = !text;
  byId("message-text").textContent = text;
}
