// What the reader has chosen. All but the offsets are kept in the address, so that a view can be shared.

const RANGES = { "1min": [59, "Last minute"], "5min": [300, "Last 5 min"], "15min": [900, "Last 15 min"], "1h": [3600, "Last hour"] };
const SORTS = [...document.querySelectorAll("[data-sort]")].map((heading) => heading.dataset.sort);
const SHARED = {
  resource: null,
  rule: null,
  replica: null,
  range: "1min",
  at: null,
  filter: "",
  rule_filter: "",
  rule_state: null,
  sort: "requests",
  order: "desc",
};
const OFFSETS = { resources_offset: 0, rules_offset: 0, diagnostics_offset: 0, events_offset: 0 };
const ALLOWED = { range: Object.keys(RANGES), rule_state: ["open", "refusing", "shadow"], sort: SORTS, order: ["asc"] };

let view = { ...SHARED, ...OFFSETS };

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const read = (name) => (given.has(name) && (ALLOWED[name]?.includes(given.get(name)) ?? true) ? given.get(name) : SHARED[name]);
  const chosen = Object.fromEntries(Object.keys(SHARED).map((name) => [name, read(name)]));
  choose({ ...OFFSETS, ...chosen, at: /^\d{1,15}$/.test(chosen.at) ? Number(chosen.at) : null }, { isStep: false });
}

// A step is one that the browser's Back takes back. Typing and sliding are none.
function choose(changes, { isStep = true } = {}) {
  view = { ...view, ...changes };
  const changed = Object.keys(SHARED).filter((name) => view[name] !== SHARED[name]);
  const hash = String(new URLSearchParams(changed.map((name) => [name, view[name]])));
  if (hash !== location.hash.slice(1)) history[isStep ? "pushState" : "replaceState"](null, "", `#${hash}`);
  followView();
}
