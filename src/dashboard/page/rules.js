// The list of rules, and what operators have laid on top of them.

const BREAKER_STATES = {
  closed: ["Closed", "good"],
  half_open: ["Half-open", "warn"],
  open: ["Open", "bad"],
};

function ruleState(rule) {
  if (rule.breaker === null) return rule.refusing ? (rule.shadow ? ["Would refuse", null] : ["Refusing", "warn"]) : [];
  const [state, tone] = BREAKER_STATES[rule.breaker];
  return rule.shadow && rule.breaker !== "closed" ? [`Would be ${state.toLowerCase()}`, null] : [state, tone];
}

function showMeter(meter, used, limit, isHeld) {
  const full = limit === 0 || isHeld ? 1 : Math.min(1, used / limit);
  setTone(meter, isHeld ? "bad" : full >= 0.8 ? "warn" : "good");
  $("span", meter).style.width = full > 0 ? `max(6px, ${100 * full}%)` : "0";
}

function fillRule(item, rule, snapshot) {
  writeName($(".name", item), rule.name);
  writeIfAny($(".pattern", item), rule.resource === "*" ? "every resource" : rule.name !== rule.resource && rule.resource);
  write($(".description", item), rule.description);
  $(".shadow", item).hidden = !rule.shadow;
  $(".overridden", item).hidden = !snapshot.overrides.some((it) => it.rule === rule.name && !it.problem);
  $(".differs", item).hidden = !rule.differs;
  const refusals = rule.shadow ? `would have refused ${count(rule.refused_in_shadow)}` : `${count(rule.refused)} refused`;
  write($(".refused", item), `${refusals} since start`);
  const [state, tone] = ruleState(rule);
  writeIfAny($(".state", item), state);
  setTone($(".state", item), tone);

  const isKeyed = rule.by.length > 0;
  const isByReplica = !isKeyed && !rule.cluster && rule.replicas > 1;
  const { used, limit, held_for_seconds: held } = isKeyed || isByReplica ? (rule.fullest ?? {}) : rule;
  $(".fullness", item).hidden = !(limit > 0 || limit === 0 && rule.breaker === null);
  const amounts = `${count(used)} of ${count(limit)}`;
  write($(".usage", item), isKeyed || isByReplica ? `fullest ${isKeyed ? "client" : "replica"}: ${held ? "held" : amounts}` : `${amounts} used`);
  showMeter($(".meter", item), used, limit, Boolean(held));
}

const RULES = {
  empty: ["No rules", "Every request passes. Its statistics are still kept."],
  unmatched: ["No rule matches", "Try another filter, or show all resources."],
  key: (rule) => rule.name,
  fill(item, rule, snapshot) {
    fillRule(item, rule, snapshot);
    item.onclick = () => choose({ rule: rule.name });
  },
};

const clientName = ({ value, key = value, fingerprint }) => (key === null ? `#${fingerprint}` : key || (fingerprint ? `#${fingerprint}` : ""));

const IN_FORCE = {
  key: (it) => JSON.stringify([it.id, it.rule, it.client ?? it.fingerprint]),
  fill(item, it, { operator }) {
    const isOverride = "id" in it;
    const fields = it.set ? Object.entries(it.set).map(([field, value]) => `${field} = ${JSON.stringify(value)}`) : it.fields;
    write($(".pill", item), isOverride ? (it.problem ? "No effect" : "Override") : "Hold");
    setTone($(".pill", item), it.problem ? "bad" : isOverride ? null : "warn");
    writeName($(".name", item), it.rule);
    $(".name", item).onclick = () => choose({ rule: it.rule });
    write($(".what", item), isOverride ? (it.problem ?? fields.join(", ")) : it.fingerprint ? clientName(it) : "all requests");
    write($(".until", item), `${it.until ? `until ${moment(it.until)}` : "until removed"}${it.operator ? ` · ${it.operator}` : ""}`);
    writeIfAny($(".end", item), operator && (isOverride ? "Remove" : "Release"));
    $(".end", item).onclick = () => (isOverride ? removeOverride(it) : changeAllowance({ rule: it.rule, client: it.client }, "release"));
  },
};

const inForce = new Items($("#in-force .items"), "in-force", IN_FORCE);

function showInForce(snapshot) {
  const all = [...snapshot.overrides, ...snapshot.holds];
  $("#in-force").hidden = all.length === 0;
  write($("#in-force .count"), count(all.length));
  $("#export").hidden = !snapshot.operator || snapshot.overrides.length === 0;
  inForce.show(all, snapshot);
}

function showCluster({ cluster, fleet_error, silent_replicas }) {
  const card = $("#cluster");
  card.hidden = cluster === null;
  if (cluster === null) return;
  write($(".pill", card), cluster.connected ? "Redis connected" : "Redis unreachable");
  setTone($(".pill", card), cluster.connected ? "good" : "bad");
  const silence = silent_replicas && `The figures lack ${plural(silent_replicas, "replica")} that did not answer in time.`;
  writeIfAny($(".note", card), fleet_error ? `The other replicas can't be asked: ${fleet_error}` : silence);
  for (const figure of card.querySelectorAll("dd")) write(figure, count(cluster[figure.dataset.field]));
}
