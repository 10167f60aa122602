// Draws the form from the OpenAPI document. A model's text only ever becomes text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const MOST_CLASSES = 10;
let fields = new Map();
let schemas, version;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function complain(message) {
  byId("result").replaceChildren(element("p", { className: "box bad" }, message));
}

async function ask(path, body) {
  const token = byId("token").value.trim();
  const headers = { "content-type": "application/json" };
  if (token) headers.authorization = `Bearer ${token}`;
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
  return [response, await response.json()];
}

async function drawForm() {
  const [response, api] = await ask("openapi.json");
  byId("sign-in").hidden = response.status !== 401;
  if (!response.ok) {
    if (response.status !== 401) complain(api.error);
    else if (byId("token").value) complain("That is not this server's token.");
    return;
  }
  [schemas, version] = [api.components.schemas, api.info.version];
  const { properties, required, examples } = schemas.Record;
  const typed = fields;
  fields = new Map();
  const labels = required.map((name, at) => {
    const { "x-kind": kind, examples: levels = [] } = properties[name];
    const input = element(kind === "text" ? "textarea" : "input", { placeholder: kind });
    input.value = typed.get(name)?.input.value ?? examples[0][name] ?? "";
    input.setAttribute("list", `levels-${at}`);
    fields.set(name, { input, kind });
    const options = levels.map((value) => element("option", { value }));
    return element("label", {}, name, input, element("datalist", { id: `levels-${at}` }, ...options));
  });
  byId("fields").replaceChildren(...labels);
  byId("about").textContent = `${api.info.description}. Version ${version}.`;
  byId("row").hidden = false;
  byId("result").replaceChildren();
}

// A plain number goes as a number, so that 1.234 means the same whatever the training file's style.
function cellOf({ input, kind }) {
  const text = input.value.trim();
  if (!text) return null;
  return kind === "number" && /^-?\d+(\.\d+)?$/.test(text) ? Number(text) : input.value;
}

function figure(number) {
  const digits = Math.abs(number) >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 };
  return number === null ? "unknown" : number.toLocaleString("en", digits);
}

function shown(target, answer, schema) {
  const { prediction, probabilities, lower, upper } = answer;
  const text = probabilities ? String(prediction) : figure(prediction);
  const box = element("div", { className: "box good" }, element("strong", {}, target + text));
  if (lower !== undefined) {
    const interval = schema.properties.lower.description;
    box.append(element("p", {}, `${interval}: ${figure(lower)} to ${figure(upper)}`));
  }
  if (probabilities) {
    const likeliest = Object.entries(probabilities).sort((one, other) => other[1] - one[1]);
    const rows = likeliest.slice(0, MOST_CLASSES).map(([label, chance]) => {
      const bar = element("span", {});
      bar.style.width = `${100 * chance}%`;
      const cells = [label, `${(100 * chance).toFixed(1)}%`].map((cell) => element("td", {}, cell));
      return element("tr", {}, ...cells, element("td", { className: "bar" }, bar));
    });
    box.append(element("table", {}, ...rows));
  }
  return box;
}

async function predict() {
  const record = Object.fromEntries([...fields].map(([name, field]) => [name, cellOf(field)]));
  const body = JSON.stringify([record]);
  const [response, reply] = await ask("predict", body);
  const servedBy = response.headers.get("tercet-model-version");
  if (servedBy !== version) await drawForm(); // a new model may have other columns
  byId("sent").textContent = `POST /predict\n\n${body}`;
  byId("request").hidden = false;
  for (const [name, { input }] of fields) input.ariaInvalid = name === reply.field ? "true" : null;
  if (!response.ok) return complain(reply.error.replace(/^Record 0: /, ""));
  const [answer] = reply.predictions;
  const byTarget = schemas.Answer.properties.targets?.properties;
  const boxes = answer.targets
    ? Object.entries(answer.targets).map(([name, part]) => shown(`${name}: `, part, byTarget[name]))
    : [shown("", answer, schemas.Answer)];
  byId("result").replaceChildren(...boxes);
  byId("result").scrollIntoView({ block: "nearest" });
}

function attempt(action, event) {
  event?.preventDefault();
  action().catch((error) => complain(`The server did not answer (${error.message}).`));
}

byId("sign-in").addEventListener("submit", (event) => attempt(drawForm, event));
byId("row").addEventListener("submit", (event) => attempt(predict, event));
attempt(drawForm);
