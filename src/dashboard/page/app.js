// Keeping the page up to date, and its own controls.

const REFRESH_MS = 1000;

const filters = [...document.querySelectorAll("main input, main select, #replica")];
const charts = new Charts();
const lists = Object.entries({ resources: RESOURCES, rules: RULES, events: EVENTS, diagnostics: DIAGNOSTICS }).map(
  ([name, kind]) => [name, new List(name, kind, (offset) => choose({ [`${name}_offset`]: offset }))],
);

let paused = false;
// The snapshot that a paused page shows, and the last one of a live page.
let frozen = null;
let latest = null;
let timer;
let request;
let lastAnswer = null;

function followView() {
  for (const input of filters) {
    if (input.value !== (view[input.name] ?? "")) input.value = view[input.name] ?? "";
  }
  for (const heading of document.querySelectorAll("[data-sort]")) {
    heading.ariaSort = heading.dataset.sort === view.sort ? `${view.order}ending` : null;
  }
  for (const button of $("#ranges").children) button.ariaPressed = button.dataset.range === view.range;
  // Back can lead to a range or a replica that a paused page does not have.
  if (frozen && (frozen.range !== view.range || frozen.replica !== view.replica)) return setPaused(false);
  return frozen ? show(viewOf(frozen)) : refresh();
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const { signal } = (request = new AbortController());
  const started = performance.now();
  try {
    const query = { ...view, at: null, rules_for: view.resource, events_before: eventsBefore(latest), limit: PAGE_SIZE };
    const snapshot = paused && latest ? await freeze(latest, signal) : await ask("snapshot", { query, signal });
    if (signal.aborted) return;
    lastAnswer = new Date();
    if (paused) frozen = { chosen: snapshot.traffic, ...snapshot, range: view.range, replica: view.replica };
    const correction = correct((latest = paused ? viewOf(frozen) : snapshot));
    if (correction) return choose(correction, { isStep: false });
    show(latest);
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

const rangeWith = (date, { history_end }) => Object.keys(RANGES).find((range) => date >= history_end - 1000 * RANGES[range][0]);

// A list can shrink under the page that is open, and a chosen moment can leave its range.
function correct(snapshot) {
  if (paused) return null;
  const overrun = lists.find(([name]) => snapshot[name].offset > 0 && snapshot[name].items.length === 0);
  if (overrun) return { [`${overrun[0]}_offset`]: 0 };
  const range = view.at === null ? view.range : (rangeWith(view.at, snapshot) ?? "1h");
  return RANGES[range][0] > RANGES[view.range][0] ? { range } : null;
}

function showReplicas({ replicas }) {
  const names = [...new Set([...replicas.toSorted(), view.replica ?? replicas[0]])];
  const select = $("#replica");
  select.hidden = names.length < 2;
  if (String([...select.options].slice(1).map((it) => it.value)) !== String(names)) {
    select.replaceChildren(select.options[0], ...names.map((name) => new Option(name, name)));
  }
  write(select.options[0], `All ${plural(replicas.length, "replica")}`);
  select.value = view.replica ?? "";
}

function scopeNote({ traffic, replicas, ...snapshot }) {
  if (view.replica !== null && !replicas.includes(view.replica)) return `The replica ${view.replica} has gone, or does not answer.`;
  if (!traffic.known) return "No request has been counted under this name. Check its spelling in the list below.";
  if (view.at !== null && !rangeWith(view.at, snapshot)) return "The chosen moment is more than an hour ago, so only the timeline has it.";
  return traffic.name === OTHER && `${ABOUT_OTHER}.`;
}

function show(snapshot) {
  const { traffic, reload_failures, operator } = snapshot;
  serviceTime = snapshot.time;
  write($("#origin"), `${location.host} · up ${age(snapshot.uptime_seconds)}`);
  writeIfAny($("#operator"), operator);
  $("#sign-in").hidden = Boolean(operator) || !snapshot.has_operators;
  $("#add-rule").hidden = !operator;
  writeName($("#scope"), traffic.name ?? "All resources");
  writeIfAny($("#scope-note"), scopeNote(snapshot));
  $("#unselect").hidden = traffic.name === null;
  writeIfAny($("#in-flight"), traffic.known && `${count(traffic.in_flight)} awaiting a response`);
  writeIfAny($("#unpin"), view.at !== null && `${moment(view.at)} · Back to now`);
  writeIfAny($("#rules .scope"), view.resource !== null && `Those that can apply to ${view.resource}`);
  writeIfAny($("#events .scope"), view.at !== null && `Up to ${moment(view.at)}`);
  write($("[data-sort=requests] button"), RANGES[view.range][1]);
  writeIfAny($("#reload-failures"), reload_failures && `${plural(reload_failures, "failed reload")} since start`);
  showAlerts(snapshot);
  showReplicas(snapshot);
  charts.show(snapshot);
  for (const [name, list] of lists) list.show(snapshot[name], snapshot);
  showInForce(snapshot);
  showCluster(snapshot);
  showRule(snapshot);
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

function setPaused(isPaused) {
  [paused, frozen] = [isPaused, null];
  write($("#pause"), paused ? "Resume" : "Pause");
  for (const control of [$("#replica"), ...$("#ranges").children]) control.disabled = paused;
  refresh();
  if (!paused) refreshClients();
}

// Storage throws where the reader has blocked it, and the theme then lasts for this visit.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

for (const input of filters) {
  const isText = input.matches("input");
  const offsets = input.closest("section") ? { [`${input.closest("section").id}_offset`]: 0 } : OFFSETS;
  const value = () => (isText ? input.value : input.value || null);
  input.addEventListener(isText ? "input" : "change", () => choose({ [input.name]: value(), ...offsets }, { isStep: !isText }));
}
onClick("#resources thead", ({ target }) => {
  const sort = target.closest("[data-sort]")?.dataset.sort;
  if (!sort) return;
  const ascending = sort === view.sort ? view.order === "desc" : sort === "name";
  choose({ sort, order: ascending ? "asc" : "desc", resources_offset: 0 });
});
onClick("#ranges", ({ target: { dataset: { range } } }) => {
  if (!range) return;
  const keepsMoment = view.at !== null && latest && view.at >= latest.history_end - 1000 * RANGES[range][0];
  choose({ range, at: keepsMoment ? view.at : null });
});
onClick("#unselect", () => {
  choose({ resource: null, rules_offset: 0 });
  $("#charts").focus();
});
onClick("#unpin", () => {
  choose({ at: null, events_offset: 0 });
  $("#charts").focus();
});
onClick("#sign-in", () => attempt(() => ask("operator", {}).then(() => setPaused(false), (error) => {
  throw error instanceof SignedOut ? new Error("You were not signed in.") : error;
})));
onClick("#reload", () => location.reload());
onClick("#pause", () => setPaused(!paused));
onClick("#theme", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem("sentinel-theme", dataset.theme));
});
addEventListener("keydown", (event) => {
  if (event.target.matches("input, select") || $("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") choose(view.at === null ? { resource: null, rules_offset: 0 } : { at: null, events_offset: 0 });
  if (event.key === "/") {
    event.preventDefault();
    $("[name=filter]").focus();
  }
});
addEventListener("hashchange", () => {
  [review, editor].forEach((dialog) => dialog.close());
  readAddress();
});
document.addEventListener("visibilitychange", () => {
  if (document.hidden || paused) return;
  refresh();
  refreshClients();
});

$("#export").href = `${API}/overrides.toml`;
withStorage((storage) => (document.documentElement.dataset.theme = storage.getItem("sentinel-theme") ?? ""));
readAddress();
