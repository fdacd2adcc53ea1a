// What the reader has chosen, and keeping the page up to date.

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
// Made from the page's own address, so it is right under any prefix, with or without a slash.
const API = `${location.origin}${location.pathname.replace(/\/+$/, "")}/api/snapshot`;

const headings = [...document.querySelectorAll("[data-sort]")];
const filters = [...document.querySelectorAll("input")];

// The API's parameters. All but the offsets are kept in the address, so that a view can be shared.
const SHARED = { resource: null, filter: "", rule_filter: "", sort: "requests", order: "desc" };
const OFFSETS = { resources_offset: 0, rules_offset: 0, diagnostics_offset: 0 };
let view;

const charts = new Charts();
const lists = Object.entries({ resources: RESOURCES, rules: RULES, diagnostics: DIAGNOSTICS }).map(
  ([name, kind]) => [name, new List(name, kind, (offset) => choose({ [`${name}_offset`]: offset }))],
);

let paused = false;
let timer;
let request;
let lastAnswer = null;

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const chosen = Object.fromEntries(Object.entries(SHARED).map(([name, usual]) => [name, given.get(name) ?? usual]));
  if (!headings.some((heading) => heading.dataset.sort === chosen.sort)) chosen.sort = SHARED.sort;
  if (chosen.order !== "asc") chosen.order = "desc";
  choose({ ...OFFSETS, ...chosen });
}

function choose(changes) {
  view = { ...view, ...changes };
  for (const input of filters) {
    if (input.value !== view[input.name]) input.value = view[input.name];
  }
  for (const heading of headings) {
    heading.ariaSort = heading.dataset.sort === view.sort ? `${view.order}ending` : null;
  }
  refresh();

  const changed = Object.keys(SHARED).filter((name) => view[name] !== SHARED[name]);
  const hash = String(new URLSearchParams(changed.map((name) => [name, view[name]])));
  if (hash !== location.hash.slice(1)) history.replaceState(null, "", `#${hash}`);
}

class SignedOut extends Error {}

async function fetchSnapshot(signal) {
  const query = new URLSearchParams(Object.entries({ ...view, limit: PAGE_SIZE }).filter(([, value]) => value !== null));
  const response = await fetch(`${API}?${query}`, { signal, redirect: "manual" }).catch(() => {
    throw new Error("The service does not answer.");
  });
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
    throw new SignedOut("You are no longer signed in.");
  }
  if (!response.ok) throw new Error(`The service answered with status ${response.status}.`);
  return response.json().catch(() => {
    throw new Error("The service's answer could not be read.");
  });
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const { signal } = (request = new AbortController());
  const started = performance.now();
  try {
    const snapshot = await fetchSnapshot(AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]));
    if (signal.aborted) return;
    // A list can shrink under the page that is open.
    const overrun = lists.find(([name]) => snapshot[name].offset > 0 && snapshot[name].items.length === 0);
    if (overrun) return choose({ [`${overrun[0]}_offset`]: 0 });
    lastAnswer = new Date();
    show(snapshot);
    showLink(null);
  } catch (error) {
    if (signal.aborted) return;
    showLink(error);
    // Asking again would only bring up the browser's password box each second.
    if (error instanceof SignedOut) return;
  }
  if (paused || document.hidden) return;
  // A slow service gets at least half of each second to itself.
  timer = setTimeout(refresh, Math.max(REFRESH_MS / 2, started + REFRESH_MS - performance.now()));
}

function show(snapshot) {
  const { traffic, open_breakers, reload_failures } = snapshot;
  write($("#origin"), `${location.host} · up ${age(snapshot.uptime_seconds)}`);
  writeName($("#scope"), traffic.name ?? "All resources");
  $("#unselect").hidden = traffic.name === null;
  write($("#in-flight"), `${count(traffic.in_flight)} in flight`);
  writeIfAny($("#open-breakers"), open_breakers && `${plural(open_breakers, "breaker")} open`);
  writeIfAny($("#faults"), snapshot.diagnostics.total && plural(snapshot.diagnostics.total, "diagnostic"));
  writeIfAny($("#reload-failures"), reload_failures && `${plural(reload_failures, "failed reload")} so far`);
  charts.show(traffic);
  for (const [name, list] of lists) list.show(snapshot[name], snapshot);
  showCluster(snapshot.cluster);
}

function showLink(error) {
  const [state, label, tone] = error ? ["lost", "Disconnected", "bad"] : paused ? ["paused", "Paused"] : ["live", "Live", "good"];
  document.body.dataset.link = state;
  write($("#link"), label);
  setTone($("#link"), tone);
  $("#banner").hidden = !error;
  if (!error) return;

  const signedOut = error instanceof SignedOut;
  const stale = lastAnswer ? `These figures are from ${lastAnswer.toLocaleTimeString()}. ` : "";
  const next = signedOut ? "Reload the page to sign in." : paused ? "Resume to try again." : "Trying again…";
  write($("#banner-cause"), error.message);
  write($("#banner-advice"), stale + next);
  $("#reload").hidden = !signedOut;
}

function goTo(section) {
  section.focus({ preventScroll: true });
  section.scrollIntoView({ block: "nearest" });
}

// Storage throws where the reader has blocked it, and the theme then lasts for this visit.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

const onClick = (selector, act) => $(selector).addEventListener("click", act);

for (const input of filters) {
  const offset = `${input.closest("section").id}_offset`;
  input.addEventListener("input", () => choose({ [input.name]: input.value, [offset]: 0 }));
}
onClick("thead", ({ target }) => {
  const sort = target.closest("[data-sort]")?.dataset.sort;
  if (!sort) return;
  const ascending = sort === view.sort ? view.order === "desc" : sort === "name";
  choose({ sort, order: ascending ? "asc" : "desc", resources_offset: 0 });
});
onClick("tbody", ({ target }) => {
  const name = $(".name", target.closest("tr")).textContent;
  choose({ resource: name === view.resource ? null : name });
  $("#traffic").scrollIntoView({ block: "nearest" });
});
onClick("#unselect", () => {
  choose({ resource: null });
  $("#charts").focus();
});
onClick("#open-breakers", () => {
  choose({ rule_filter: "open", rules_offset: 0 });
  goTo($("#rules"));
});
onClick("#faults", () => goTo($("#diagnostics")));
onClick("#reload", () => location.reload());
onClick("#pause", () => {
  paused = !paused;
  write($("#pause"), paused ? "Resume" : "Pause");
  if (!paused || document.body.dataset.link !== "live") return refresh();
  clearTimeout(timer);
  showLink(null);
});
onClick("#theme", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem("sentinel-theme", dataset.theme));
});
addEventListener("keydown", (event) => {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && view.resource !== null) choose({ resource: null });
  if (event.key === "/") {
    event.preventDefault();
    filters[0].focus();
  }
});
addEventListener("hashchange", readAddress);
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused) refresh();
});

withStorage((storage) => (document.documentElement.dataset.theme = storage.getItem("sentinel-theme") ?? ""));
readAddress();
