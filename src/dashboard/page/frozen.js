// A paused page has one long snapshot, and answers the reader's choices from that.

const FROZEN_ITEMS = 500;

const RANKS = {
  requests: ({ minute }) => minute.pass + minute.block,
  pass: ({ minute }) => minute.pass,
  block: ({ minute }) => minute.block,
  exception: ({ minute }) => minute.exception,
  in_flight: ({ in_flight }) => in_flight,
  mean_rt: ({ minute }) => minute.mean_rt_ms ?? -1,
  p99_rt: ({ minute }) => minute.p99_rt_ms ?? -1,
};
const RULE_STATES = {
  open: (rule) => rule.breaker !== null && rule.breaker !== "closed",
  refusing: (rule) => rule.refusing,
  shadow: (rule) => rule.shadow,
};

async function freeze(live, signal) {
  // A list that fits whole needs no filter, which the reader may yet change.
  const filter = live.resources.total > FROZEN_ITEMS ? view.filter : "";
  const { range, replica, sort, order } = view;
  const frozen = await ask("snapshot", { query: { range, replica, sort, order, filter, limit: FROZEN_ITEMS }, signal });
  return { ...frozen, chosen: live.traffic };
}

function viewOf(frozen) {
  const finds = (filter, ...texts) => texts.some((text) => text?.toLowerCase().includes(filter.trim().toLowerCase()));
  const page = (name, items) => {
    const offset = view[`${name}_offset`];
    return { total: frozen[name].total, matching: items.length, offset, items: items.slice(offset, offset + PAGE_SIZE) };
  };
  const known = [frozen.traffic, ...frozen.resources.items, frozen.chosen].find((it) => it.name === view.resource);
  const traffic = known ?? { ...frozen.traffic, name: view.resource, known: false };

  const sign = view.order === "asc" ? 1 : -1;
  const byName = (a, b) => (a.name < b.name ? -1 : 1);
  const compare = view.sort === "name" ? (a, b) => sign * byName(a, b) : (a, b) => sign * (RANKS[view.sort](a) - RANKS[view.sort](b)) || byName(a, b);
  const resources = frozen.resources.items.filter((it) => finds(view.filter, it.name)).sort(compare);

  const rules = frozen.rules.items
    .filter((it) => finds(view.rule_filter, it.name, it.resource, it.description, it.breaker))
    .filter((it) => (RULE_STATES[view.rule_state]?.(it) ?? true) && (view.resource === null || traffic.rules.includes(it.name)))
    .sort((a, b) => (view.resource === null ? 0 : b.refusing - a.refusing));
  return {
    ...frozen,
    traffic,
    rule: frozen.rules.items.find((it) => it.name === view.rule) ?? null,
    resources: page("resources", resources),
    rules: page("rules", rules),
    diagnostics: page("diagnostics", frozen.diagnostics.items),
    events: page("events", frozen.events.items.filter((it) => it.at <= (eventsBefore(frozen) ?? Infinity))),
  };
}

// With a moment chosen, the timeline starts there.
const eventsBefore = (snapshot) => (view.at === null ? null : view.at + 1000 * (snapshot?.step_seconds ?? 1));
