// Numbers as text, and text into the page. Nothing from the server is ever read as markup.

const $ = (selector, root = document) => root.querySelector(selector);
const instantiate = (name) => document.importNode($(`#${name}-template`).content, true);

// Leaves equal text alone, so that a selection survives a refresh.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Lets a route wrap before its slashes rather than inside a word.
function writeName(element, name) {
  if (element.textContent === name) return;
  element.replaceChildren(...name.split(/(?=\/)/).flatMap((part) => [document.createElement("wbr"), part]));
}

// Hides an element that has nothing to say.
function writeIfAny(element, text) {
  element.hidden = !text;
  write(element, text || "");
}

function setTone(element, tone) {
  for (const each of ["good", "warn", "bad"]) element.classList.toggle(each, each === tone);
}

const EXACT = new Intl.NumberFormat("en");
const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

const count = (number) => (number < 100_000 ? EXACT : BRIEF).format(number);
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function share(part, whole) {
  const percent = Math.min(100, (100 * part) / whole);
  return percent > 0 && percent < 0.1 ? "<0.1%" : `${Number(percent.toFixed(1))}%`;
}

// A response time as its number and its unit.
function timeParts(ms) {
  if (ms === null) return ["–", ""];
  if (ms >= 999.5) return [ROUGH.format(ms / 1000), "s"];
  return ms >= 0.9995 ? [ROUGH.format(ms), "ms"] : [String(Math.round(ms * 1000)), "µs"];
}

const time = (ms) => timeParts(ms).join("\u00a0").trim();

// A percentile comes from a histogram that goes from 10 µs to a minute.
function estimate(ms) {
  if (ms === null) return time(ms);
  if (ms >= 60_000) return `≥${time(60_000)}`;
  return ms <= 0.01 ? `≤${time(0.01)}` : `≈${time(Number(ms.toPrecision(2)))}`;
}

function age(seconds) {
  const units = [[86_400, "d"], [3_600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(seconds / length)} ${unit}`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

const clockTime = (date) => CLOCK.format(date);

// The date on the service's clock, as of its last answer.
let serviceTime = Date.now();

// With its day, unless that is today.
function moment(date) {
  const isToday = new Date(date).toDateString() === new Date(serviceTime).toDateString();
  return isToday ? clockTime(date) : `${DAY.format(date)}, ${clockTime(date)}`;
}

function goTo(section) {
  section.focus({ preventScroll: true });
  section.scrollIntoView({ block: "nearest" });
}

const onClick = (selector, act) => $(selector).addEventListener("click", act);

function onSubmit(selector, act) {
  $(selector).addEventListener("submit", (event) => {
    event.preventDefault();
    act(event.target);
  });
}

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}
