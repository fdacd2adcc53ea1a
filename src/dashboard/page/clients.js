// One rule in full: its clients, and what an operator can do to it.

const CLIENTS_EVERY_MS = 2000;

const drawer = $("#rule");
let shown = { name: null };
// The client that an operator has looked up.
let chosenClient = null;
let clientsTimer;

const CLIENTS = {
  key: (client) => client.client ?? client.fingerprint,
  fill(row, client) {
    write($(".name", row), client.key === "" ? "(no key)" : clientName(client));
    write($(".about", row), client.key?.startsWith("…") ? `#${client.fingerprint}` : "");
    write($(".refusals", row), count(client.refused));
    write($(".usage", row), describeAllowance(client));
    showMeter($(".meter", row), client.used, client.breaker ? Number(client.breaker === "closed") : client.limit, Boolean(client.held_for_seconds));
    $(".name", row).disabled = client.client === null;
    $(".name", row).onclick = () => lookUp({ client: client.client });
  },
};
const clientLists = ["refused", "fullest"].map((name) => [name, new Items($(`#${name} .items`), "clients", CLIENTS)]);

function showClients(answer) {
  for (const [name, list] of clientLists) {
    list.show(answer?.[name] ?? []);
    $(`#${name} table`).hidden = !answer?.[name].length;
    $(`#${name} .none`).hidden = answer?.[name].length !== 0;
  }
  showSpread(answer?.spread ?? null);
}

async function refreshClients() {
  clearTimeout(clientsTimer);
  const [asked, started] = [shown, performance.now()];
  if (!asked.rule?.by.length) return;
  const answer = await ask("clients", { query: { rule: asked.name, replica: view.replica } }).catch((error) => error);
  if (asked !== shown) return;
  const live = `The page is paused, but clients can't be. These figures are from ${clockTime(Date.now())}.`;
  writeIfAny($("#clients > .note"), answer instanceof Error ? `These figures are not current. ${answer.message}` : paused && live);
  if (!(answer instanceof Error)) showClients(answer);
  if (paused || answer instanceof SignedOut) return;
  // Reading a large table takes the service a while, so it is asked less often.
  clearTimeout(clientsTimer);
  clientsTimer = setTimeout(() => document.hidden || refreshClients(), Math.max(CLIENTS_EVERY_MS, 10 * (performance.now() - started)));
}

function lookUp(target) {
  return attempt(async () => {
    const asked = shown;
    const found = await ask("allowance", { method: "POST", body: { rule: asked.name, ...target, action: "peek" } });
    if (asked !== shown) return;
    chosenClient = target;
    writeIfAny($(".error", drawer), "");
    $("#found").hidden = false;
    write($("#found .name"), found.client === null ? "All requests" : found.key || "(no key)");
    const each = found.replicas.map(({ name, allowance }) => `${name}: ${allowance ? describeAllowance(allowance) : "has not seen it lately"}`);
    write($("#found .usage"), describeAllowance(found));
    writeIfAny($("#found .details"), each.length > 1 && !asked.rule.cluster && each.join("\n"));
    $("#found").scrollIntoView({ block: "nearest" });
  });
}

function openRule(rule, operator) {
  shown = { name: view.rule, rule, operator, replica: view.replica };
  chosenClient = null;
  $("#found").hidden = true;
  $("#spread input").value = "";
  writeIfAny($(".error", drawer), "");
  const inputs = (rule?.by ?? []).map((part) => Object.assign(element("input", ""), { placeholder: part, ariaLabel: part, required: true, autocomplete: "off" }));
  $("#lookup .parts").replaceChildren(...inputs);
  showClients(null);
  refreshClients();
  if (operator && rule?.by.length === 0 && rule.kind !== "deny") lookUp({});
}

function showRule(snapshot) {
  const { rule, operator } = snapshot;
  if (view.rule === null) {
    shown = { name: null };
    document.body.append($("#notice"));
    return drawer.close();
  }
  const isSame = shown.name === view.rule && shown.operator === operator && shown.replica === view.replica;
  if (!isSame || String(shown.rule?.by) !== String(rule?.by)) openRule(rule, operator);
  shown.rule = rule;
  if (!drawer.open) drawer.showModal();
  drawer.classList.toggle("can-act", Boolean(operator && rule));
  $(".rule", drawer).hidden = !rule;
  writeIfAny($(".missing", drawer), !rule && `There is no rule named “${view.rule}”.`);
  $("#clients").hidden = $("#lookup").hidden = !rule?.by.length;
  $("#clients .anonymous").hidden = Boolean(operator);
  if (!rule) return;
  fillRule($(".rule", drawer), rule, snapshot);
  write($("#refused h3"), rule.shadow ? "Would have been refused most" : "Most refused");
  write($("#found [data-action=hold]"), rule.kind === "breaker" ? "Force open for" : "Hold for");
}

function afterAction() {
  if (chosenClient && drawer.open) lookUp(chosenClient);
  // Its effect is to be seen.
  setPaused(false);
}

$("#rule .head").append(instantiate("rules").firstElementChild);
$("#rule .rule .name").replaceWith(Object.assign(element("h2", ""), { className: "name", id: "rule-title" }));
drawer.addEventListener("close", () => view.rule === null || drawer.open || choose({ rule: null }));
drawer.addEventListener("click", ({ target }) => target === drawer && drawer.close());
onSubmit("#lookup", (form) => lookUp({ key: [...form.querySelectorAll("input")].map((input) => input.value) }));
onClick("#found .buttons", ({ target: { dataset: { action } } }) => {
  if (action) changeAllowance({ rule: shown.name, ...chosenClient }, action, action === "hold" ? $("#found select").value : undefined);
});
onClick("#override", () => edit(shown.rule));
onClick("#spread .adopt", () => edit(shown.rule, $("#spread input").value));
onClick("#add-rule", () => edit(null));
