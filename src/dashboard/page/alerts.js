// The diagnostics, and the headline that says what matters most.

const DIAGNOSTIC_KINDS = {
  ReloadFailed: ["Reload failed", "bad"],
  RuleStreamEnded: ["Rules no longer follow", "bad"],
  OverrideNotApplied: ["Override has no effect", "bad"],
  StateNotSaved: ["State not saved", "bad"],
  StoreUnreachable: ["Redis unreachable", "bad"],
  ActionsNotFollowed: ["Actions not followed", "bad"],
  StoreEvicts: ["Redis evicts keys", "bad"],
  StoreRefusesScan: ["Redis refuses SCAN", "bad"],
  QuotaShared: ["Limit shared", "bad"],
  CannotWait: ["Cannot wait", "bad"],
  SignalUnreadable: ["Signal unreadable", "bad"],
  NoClientAddress: ["No client address", "bad"],
  NeverMatched: ["Never matched", null],
};

const inWords = (kind) => kind.replace(/\B[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);
const describeKind = (kind) => DIAGNOSTIC_KINDS[kind] ?? [inWords(kind), "warn"];

const DIAGNOSTICS = {
  empty: ["Nothing to report", "A rule that never matches, a missing key or a failed reload would show here."],
  key: ({ kind, rule, message }) => JSON.stringify([kind, rule, message]),
  fill(item, { kind, rule, message }) {
    const [label, tone] = describeKind(kind);
    write($(".pill", item), label);
    setTone($(".pill", item), tone);
    writeIfAny($(".name", item), rule);
    write($(".message", item), message);
  },
};

const showRules = (rule_state) => () => {
  choose({ rule_state, rule_filter: "", resource: null, rules_offset: 0 });
  goTo($("#rules"));
};

// Each is a text, a tone and what a click does. The most serious comes first.
function alertsOf(snapshot) {
  const { open_breakers, open_shadow_breakers: inShadow, refusing_rules: refusing, silent_replicas: silent } = snapshot;
  const open = open_breakers - inShadow;
  const diagnostics = Object.entries(snapshot.diagnostic_kinds).map(([kind, times]) => {
    const [label, tone] = describeKind(kind);
    return [times > 1 ? `${label}: ${plural(times, "rule")}` : label, tone, () => goTo($("#diagnostics"))];
  });
  const ofOperators = [["override", snapshot.overrides.length], ["hold", snapshot.holds.length]];
  const all = [
    ...diagnostics.filter(([, tone]) => tone === "bad"),
    open && [`${plural(open, "breaker")} open`, "bad", showRules("open")],
    view.replica !== null && !snapshot.replicas.includes(view.replica) && ["That replica has gone", "warn", () => choose({ replica: null })],
    silent && [`${plural(silent, "replica")} not answering`, "warn", () => goTo($("#cluster"))],
    snapshot.fleet_error && ["Showing this replica only", "warn", () => goTo($("#cluster"))],
    refusing && [`${plural(refusing, "rule")} refusing`, "warn", showRules("refusing")],
    ...diagnostics.filter(([, tone]) => tone === "warn"),
    ...ofOperators.map(([noun, number]) => number && [`${plural(number, noun)} in force`, null, () => goTo($("#in-force"))]),
    inShadow && [`${plural(inShadow, "shadow breaker")} would be open`, null, showRules("open")],
    ...diagnostics.filter(([, tone]) => tone === null),
  ].filter(Boolean);
  return all[0]?.[1] ? all : [["All is well", "good", null], ...all];
}

const alerts = new Items($("#alerts"), "alerts", {
  key: ([text]) => text,
  fill(button, [text, tone, act]) {
    write(button, text);
    setTone(button, tone);
    button.disabled = act === null;
    button.onclick = act;
  },
});

function showAlerts(snapshot) {
  const all = alertsOf(snapshot);
  alerts.show(all);
  setTone($("#headline"), all[0][1]);
}
