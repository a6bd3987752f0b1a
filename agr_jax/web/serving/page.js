"use strict";
const byId = (id) => document.getElementById(id);
let about = null, asked = null, latest = 0;

// Users' text only ever goes in as text.
function element(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// A proxy may put the page under a path of its own, with or without a closing slash.
const base = location.origin + location.pathname.replace(/\/?$/, "/");
const problems = {
  413: "The text is too long for the server. Shorten it.",
  429: "The server is busy. Try again in a moment.",
};

async function call(path, body) {
  const token = byId("token").value.trim(), headers = { "Content-Type": "application/json" };
  // A header holds bytes, and the server compares them as UTF-8.
  if (token) headers.Authorization = `Bearer ${Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("")}`;
  const response = await fetch(base + path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached. Check that it is still running, and try again.");
  });
  if (response.status === 401) {
    byId("token-field").hidden = false;
    throw new Error(token ? "The server does not accept that token." : "Enter the server's token.");
  }
  const answer = await response.json().catch(() => null);  // a proxy's own errors are not JSON
  if (response.ok && answer) return answer;
  const said = typeof answer?.detail === "string" && answer.detail;
  throw new Error(problems[response.status] || said || `The server gave no answer (status ${response.status}). Try again.`);
}

// `part` is that of the page which waits for an answer, or null.
function markBusy(part) {
  document.querySelector("[aria-busy]")?.removeAttribute("aria-busy");
  part?.setAttribute("aria-busy", "true");
  byId("busy").textContent = part ? "Asking the model…" : "";
}

// What is about to be replaced takes no clicks, or their request would take the place of the awaited one.
const isStale = (node) => node.closest("[aria-busy]");

// Shows in `part` what `request` gives, unless a later one has been made meanwhile.
async function attempt(part, request, show) {
  const number = ++latest;
  markBusy(part);
  byId("problem").textContent = "";
  try {
    const answer = await request();
    if (number === latest) show(answer);
  } catch (error) {
    if (number !== latest) return;
    byId("problem").textContent = error.message;
    if (part) part.hidden = true;  // it holds the answer to an earlier question
  }
  if (number === latest) markBusy(null);
}

const options = (names) => names.map((name) => element("option", name, { value: name }));

async function learnModel() {
  if (about) return;
  about = await call("model");
  byId("target").replaceChildren(...options(Object.keys(about.targets)));
  byId("target-field").hidden = "" in about.targets;
  byId("query-field").hidden = !about.paired;
}

function inWords(verdict) {
  const named = (own) => [element("b", own.label, { dir: "auto" }), own.probability === null ? "" : ` (${own.probability.toFixed(2)})`];
  const abstention = element("span", "The model abstains: it is unsure, or this is unlike the texts that it knows.", { className: "abstains" });
  const lead = verdict.abstain ? [abstention, " Its best guess is "] : [];
  const next = verdict.runner_up ? [". Next: ", ...named(verdict.runner_up)] : [];
  return [...lead, ...named(verdict), ...next, "."];
}

function showWords(record) {
  const nodes = [];
  let done = 0, point = 0;  // the server counts code points, and JavaScript their halves
  record.tokens.forEach((token, place) => {
    const gap = record.text.slice(done, record.text.indexOf(token, done));
    point += [...gap].length;
    const isAgainst = record.against?.some((span) => span.start <= point && point < span.end);
    const look = record.mask[place] ? "for" : isAgainst ? "against" : "";
    const word = element("span", token, { className: look, role: "button", tabIndex: place ? -1 : 0, ariaPressed: "false" });
    if (look) word.ariaLabel = `${token}, evidence ${look}`;
    if (record.evidence) word.title = `${record.evidence[place] > 0 ? "+" : ""}${record.evidence[place].toFixed(2)}`;
    nodes.push(document.createTextNode(gap), word);
    done += gap.length + token.length;
    point += [...token].length;
  });
  byId("words").replaceChildren(...nodes);
  const noReasons = record.no_evidence ? "Nothing pointed to another class." : "No word supports this class.";
  byId("no-reasons").textContent = record.spans.length || !record.evidence ? "" : noReasons;
  byId("case").hidden = false;
}

const first = async (path, body) => (await call(path, body)).results[0];

function explain() {
  byId("changed").replaceChildren();
  attempt(byId("result"), async () => {
    await learnModel();
    const body = { texts: [byId("text").value], target: byId("target").value || null };
    if (about.paired) body.queries = byId("query").value;
    return [body, ...(await Promise.all([first("predict", body), first("explain", body)]))];
  }, ([body, verdict, record]) => {
    asked = body;
    byId("verdict").replaceChildren(...inWords(verdict));
    // A model that gives only labels may answer with one that is not among its classes.
    const classes = about.targets[body.target ?? ""], isListed = classes.includes(record.label);
    byId("class").replaceChildren(...options(classes), ...(isListed ? [] : [element("option", record.label, { value: "" })]));
    byId("class").value = isListed ? record.label : "";
    showWords(record);
    byId("result").hidden = false;
    byId("result").scrollIntoView({ block: "nearest" });
  });
}

// What is shown of the text. Runs of words keep their own spacing.
function shortened() {
  let text = "", spaces = [], isCut = false;
  for (const word of byId("words").children) {
    spaces.push(word.previousSibling.data);
    if (word.ariaPressed === "true") {
      isCut = true;
      continue;
    }
    const wouldJoin = isCut && /[\p{L}\p{N}]$/u.test(text) && /^[\p{Script=Latin}\p{Script=Cyrillic}\p{N}]/u.test(word.textContent);
    text += (spaces.findLast(Boolean) ?? (wouldJoin ? " " : "")) + word.textContent;
    spaces = [];
    isCut = false;
  }
  return text.trim();
}

function focusOn(word) {
  byId("words").querySelector("[tabindex='0']").tabIndex = -1;
  word.tabIndex = 0;
  word.focus();
}

function toggle(word) {
  if (isStale(word)) return;
  word.ariaPressed = String(word.ariaPressed !== "true");
  focusOn(word);
  const count = byId("words").querySelectorAll("[aria-pressed='true']").length;
  attempt(byId("changed"), () => first("predict", { ...asked, texts: [shortened()] }), (verdict) => {
    const lead = `Without ${count === 1 ? "that word" : `those ${count} words`}: `;
    byId("changed").replaceChildren(...(count ? [lead, ...inWords(verdict)] : []));
    byId("changed").hidden = false;
  });
}

byId("form").addEventListener("submit", (event) => {
  event.preventDefault();
  explain();
});
byId("text").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) explain();
});
byId("target").addEventListener("change", () => asked && explain());
byId("class").addEventListener("change", () => {
  if (isStale(byId("class"))) return;
  byId("changed").replaceChildren();
  attempt(byId("case"), () => first("explain", { ...asked, label: byId("class").value || null }), showWords);
});
byId("words").addEventListener("click", ({ target }) => target.role === "button" && toggle(target));
byId("words").addEventListener("keydown", (event) => {
  const { key, target: word, currentTarget: all } = event;
  const [back, on] = all.matches(":dir(rtl)") ? ["ArrowRight", "ArrowLeft"] : ["ArrowLeft", "ArrowRight"];
  const moves = { [back]: word.previousElementSibling, [on]: word.nextElementSibling, Home: all.firstElementChild, End: all.lastElementChild };
  if (key === "Enter" || key === " ") toggle(word);
  else if (moves[key]) focusOn(moves[key]);
  else return;
  event.preventDefault();
});
attempt(null, learnModel, () => {});
