// The lists of resources, rules and diagnostics, and the cluster's card.

const PAGE_SIZE = 12;

// One page of a list. An item keeps its element from one refresh to the next.
class List {
  #name;
  #root;
  #kind;
  #elements = new Map();
  #page = { offset: 0, matching: 0 };

  constructor(name, kind, turnTo) {
    this.#name = name;
    this.#kind = kind;
    this.#root = $(`#${name}`);
    this.#root.append(instantiate("list"));
    for (const [button, step] of this.#pagers()) {
      button.addEventListener("click", () => {
        if (this.#has(step)) turnTo(this.#page.offset + step);
      });
    }
  }

  #pagers() {
    return [[$(".previous", this.#root), -PAGE_SIZE], [$(".next", this.#root), PAGE_SIZE]];
  }

  #has(step) {
    const offset = this.#page.offset + step;
    return offset >= 0 && offset < this.#page.matching;
  }

  show(page, snapshot) {
    this.#page = page;
    const { total, matching, offset, items } = page;
    const root = this.#root;
    this.#place(items, snapshot);

    write($(".count", root), matching < total ? `${count(matching)} of ${count(total)}` : count(total));
    $(".list", root).hidden = items.length === 0;
    $(".empty", root).hidden = items.length > 0;
    const [title, advice] = total > 0 ? ["Nothing matches the filter", "Try a shorter part of the name."] : this.#kind.empty;
    write($(".empty b", root), title);
    write($(".empty p", root), advice);

    $("footer", root).hidden = matching <= PAGE_SIZE;
    write($(".range", root), `${count(offset + 1)}–${count(offset + items.length)} of ${count(matching)}`);
    // Not `disabled`, which would take the focus away on the last page.
    for (const [button, step] of this.#pagers()) button.ariaDisabled = !this.#has(step);
  }

  #place(items, snapshot) {
    const parent = $(".items", this.#root);
    const focused = document.activeElement;
    const before = this.#elements;
    this.#elements = new Map();
    for (const item of items) {
      const key = this.#kind.key(item);
      const element = before.get(key) ?? instantiate(this.#name).firstElementChild;
      before.delete(key);
      this.#kind.fill(element, item, snapshot);
      this.#elements.set(key, element);
    }
    before.forEach((element) => element.remove());
    [...this.#elements.values()].forEach((element, at) => {
      if (parent.children[at] !== element) parent.insertBefore(element, parent.children[at] ?? null);
    });
    // An element that moves loses the focus.
    if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  }
}

const RESOURCES = {
  empty: ["No requests yet", "Each resource appears here with its first request through the layer."],
  key: (resource) => resource.name,
  fill(row, { name, minute, in_flight, history }, snapshot) {
    writeName($(".name", row), name);
    $(".name", row).ariaPressed = name === snapshot.traffic.name;
    drawSpark($(".spark", row), history);
    $(".spark", row).ariaLabel = plural(minute.pass + minute.block, "request");
    const cells = {
      pass: count(minute.pass),
      block: count(minute.block),
      exception: count(minute.exception),
      in_flight: count(in_flight),
      mean_rt: time(minute.mean_rt_ms),
      p99_rt: estimate(minute.p99_rt_ms),
    };
    for (const cell of row.querySelectorAll("[data-cell]")) {
      const text = cells[cell.dataset.cell];
      write(cell, text);
      cell.classList.toggle("zero", text === "0" || text === "–");
    }
  },
};

const BREAKER_STATES = {
  closed: ["Closed", "good"],
  half_open: ["Half-open", "warn"],
  open: ["Open", "bad"],
};

// Whether a rule's refusals have risen in the last moments. Its element remembers the count.
const lastRefusals = new WeakMap();

function isRefusing(element, refusals, now) {
  const last = lastRefusals.get(element) ?? { refusals, seen: now, rose: -Infinity };
  // After a pause, a rise says nothing about the present.
  const rose = refusals > last.refusals && now - last.seen < 5 ? now : last.rose;
  lastRefusals.set(element, { refusals, seen: now, rose });
  return now >= rose && now - rose < 1.5;
}

const RULES = {
  empty: ["No rules", "Every request passes. Its statistics are still kept."],
  key: (rule) => rule.name,
  fill(item, rule, snapshot) {
    writeName($(".name", item), rule.name);
    const pattern = rule.name === rule.resource ? "" : rule.resource;
    write($(".pattern", item), rule.resource === "*" ? "every resource" : pattern);
    $(".pattern", item).title = rule.resource;
    write($(".description", item), rule.description);
    $(".shadow", item).hidden = !rule.shadow;

    const refusals = rule.shadow ? rule.refused_in_shadow : rule.refused;
    write($(".refused", item), rule.shadow ? `would have refused ${count(refusals)}` : `${count(refusals)} refused`);
    const refusing = isRefusing(item, refusals, snapshot.uptime_seconds);
    const [state, tone] = BREAKER_STATES[rule.breaker] ?? (refusing ? [rule.shadow ? "Would refuse" : "Refusing", "warn"] : []);
    writeIfAny($(".state", item), state);
    setTone($(".state", item), tone);

    // A rule with a key has no one allowance, so its meter is for its table of keys.
    const keyed = rule.limit === null;
    const [used, room] = keyed ? [rule.keys, rule.max_keys] : [rule.used, rule.limit];
    $(".fullness", item).hidden = room === null;
    if (room === null) return;
    const full = room === 0 ? 1 : Math.min(1, used / room);
    write($(".usage", item), `${count(used)} of ${count(room)} ${keyed ? "keys" : "used"}`);
    setTone($(".meter", item), full >= 0.9 ? "warn" : "good");
    $(".meter span", item).style.width = used > 0 || room === 0 ? `max(6px, ${100 * full}%)` : "0";
  },
};

const DIAGNOSTIC_KINDS = {
  ReloadFailed: ["Reload failed", "bad"],
  StoreUnreachable: ["Redis unreachable", "bad"],
  StoreEvicts: ["Redis evicts keys", "bad"],
  QuotaShared: ["Limit shared", "bad"],
  CannotWait: ["Cannot wait", "bad"],
  SignalUnreadable: ["Signal unreadable", "bad"],
  NoClientAddress: ["No client address", "bad"],
  NeverMatched: ["Never matched", null],
};

const inWords = (kind) => kind.replace(/\B[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);

const DIAGNOSTICS = {
  empty: ["Nothing to report", "A rule that never matches, a missing key or a failed reload would show here."],
  key: ({ kind, rule, message }) => JSON.stringify([kind, rule, message]),
  fill(item, { kind, rule, message }) {
    const [label, tone] = DIAGNOSTIC_KINDS[kind] ?? [inWords(kind), "warn"];
    write($(".pill", item), label);
    setTone($(".pill", item), tone);
    writeIfAny($(".name", item), rule);
    write($(".message", item), message);
  },
};

function showCluster(cluster) {
  const card = $("#cluster");
  card.hidden = cluster === null;
  if (cluster === null) return;
  write($(".pill", card), cluster.connected ? "Redis connected" : "Redis unreachable");
  setTone($(".pill", card), cluster.connected ? "good" : "bad");
  for (const figure of card.querySelectorAll("dd")) write(figure, count(cluster[figure.dataset.field]));
}
