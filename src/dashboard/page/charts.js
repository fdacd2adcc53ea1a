// The four charts, and the small one in each row.

function counted(field, label, whole, ofWhat) {
  return {
    field,
    tone: field,
    label,
    leastTop: 4,
    isRate: true,
    reading: (value) => [value < 10 ? ROUGH.format(value) : count(Math.round(value)), "per second"],
    tick: (value) => BRIEF.format(value),
    summary(minute) {
      const part = minute[field] && whole ? ` · ${share(minute[field], whole(minute))} ${ofWhat}` : "";
      return `${count(minute[field])} in the last minute${part}`;
    },
  };
}

const CHARTS = [
  counted("pass", "Passed"),
  counted("block", "Blocked", (minute) => minute.pass + minute.block, "of all"),
  counted("exception", "Exceptions", (minute) => minute.complete, "of calls"),
  {
    field: "mean_rt_ms",
    tone: "rt",
    label: "Response time",
    leastTop: 0.01,
    reading: (ms) => [timeParts(ms)[0], ms === null ? "" : `${timeParts(ms)[1]} mean`],
    tick: time,
    summary: ({ p50_rt_ms: p50, p99_rt_ms: p99 }) =>
      p50 === null ? "No responses in the last minute" : `p50\u00a0${estimate(p50)} · p99\u00a0${estimate(p99)} in the last minute`,
  },
];

// The least number from `value` up that is round, and whose half is too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * (1 - 1e-9));
}

// The runs of steps that have a value, each as a list of points.
function runsOf(values, top) {
  const runs = [[]];
  values.forEach((value, x) => {
    if (value === null) runs.push([]);
    else runs.at(-1).push([x, 100 - (100 * value) / top]);
  });
  return runs.filter((run) => run.length > 0);
}

class Charts {
  #root = $("#charts");
  #figures;
  #snapshot = null;
  // The step under the mouse, which shows instead of the chosen moment.
  #hovered = null;

  constructor() {
    this.#figures = CHARTS.map((chart) => {
      const figure = this.#root.appendChild(instantiate("chart").firstElementChild);
      figure.classList.add(chart.tone);
      write($(".label", figure), chart.label);
      const plot = $("svg", figure);
      const stepAt = ({ clientX }) => {
        const { left, width } = plot.getBoundingClientRect();
        return this.#clamp(Math.round((this.#newest() * (clientX - left)) / width));
      };
      plot.addEventListener("pointermove", (event) => event.pointerType === "mouse" && this.#hover(stepAt(event)));
      plot.addEventListener("pointerleave", () => this.#hover(null));
      plot.addEventListener("click", (event) => this.#pin(stepAt(event), true));
      return figure;
    });
    this.#root.addEventListener("keydown", (event) => {
      const steps = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!steps || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#pin(this.#clamp((this.#chosen() ?? this.#newest()) + steps), view.at === null);
    });
  }

  show(snapshot) {
    this.#snapshot = snapshot;
    CHARTS.forEach((chart, at) => this.#draw(chart, this.#figures[at]));
  }

  #newest() {
    return (this.#snapshot?.traffic.history.pass.length ?? 1) - 1;
  }

  #clamp(step) {
    return Math.max(0, Math.min(this.#newest(), step));
  }

  #startOf(step) {
    return this.#snapshot.history_end - 1000 * this.#snapshot.step_seconds * (this.#newest() + 1 - step);
  }

  #stepOf(date) {
    return Math.floor((date - this.#startOf(0)) / (1000 * this.#snapshot.step_seconds));
  }

  #chosen() {
    return view.at === null || !this.#snapshot || this.#stepOf(view.at) < 0 ? null : this.#clamp(this.#stepOf(view.at));
  }

  #pin(step, isStep) {
    if (this.#snapshot) choose({ at: Math.max(0, this.#startOf(step)), events_offset: 0 }, { isStep });
  }

  #hover(step) {
    this.#hovered = step;
    if (this.#snapshot) this.show(this.#snapshot);
  }

  #draw(chart, figure) {
    const { traffic, step_seconds, events } = this.#snapshot;
    const values = traffic.history[chart.field].map((value) => (chart.isRate ? value / step_seconds : value));
    const top = roundUp(Math.max(chart.leastTop, ...values));
    const runs = runsOf(values, top);
    const [newest, cursor] = [this.#newest(), this.#hovered === null ? this.#chosen() : this.#clamp(this.#hovered)];
    const at = cursor ?? newest;
    const point = runs.flat().find(([x]) => x === at);
    const marks = events.items.filter((it) => it.kind !== "refusing" && it.kind !== "shadow").map((it) => this.#stepOf(it.at));
    const paths = {
      grid: [0, 50, 100].map((y) => `M0,${y}H${newest}`).join(""),
      line: runs.map((run) => `M${run.join("L")}`).join(""),
      // A line of no length still gets its round caps, which make a dot.
      lone: runs.map((run) => (run.length === 1 ? `M${run[0]}h0` : "")).join(""),
      area: runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100z`).join(""),
      marks: marks.map((x) => (x >= 0 && x <= newest ? `M${x},100v5` : "")).join(""),
      cursor: cursor === null ? "" : `M${at},0V100`,
      dot: point ? `M${point}h0` : "",
    };
    $("svg", figure).setAttribute("viewBox", `0 0 ${newest} 100`);
    for (const [name, path] of Object.entries(paths)) $(`.${name}`, figure).setAttribute("d", path);

    const [value, unit] = chart.reading(values[at]);
    write($(".value", figure), traffic.known ? value : "–");
    write($(".unit", figure), traffic.known ? unit : "");
    write($(".when", figure), `at ${clockTime(this.#startOf(at))}`);
    write($(".summary", figure), traffic.known ? chart.summary(traffic.minute) : "");
    write($(".top-tick", figure), runs.length ? chart.tick(top) : "");
    write($(".middle-tick", figure), runs.length ? chart.tick(top / 2) : "");
    [...$(".times", figure).children].forEach((label, place) => {
      const text = clockTime(this.#startOf(Math.round((place * newest) / 2)));
      write(label, step_seconds > 1 ? text.slice(0, -3) : text);
    });
  }
}

// Stacks each step's successes, exceptions and refusals.
function drawSpark(svg, { pass, block, exception }) {
  const layers = {
    pass: pass.map((passed, x) => Math.max(0, passed - exception[x])),
    exception,
    block,
  };
  const top = Math.max(1, ...pass.map((_, x) => layers.pass[x] + exception[x] + block[x]));
  svg.setAttribute("viewBox", `0 0 ${pass.length} 100`);
  const floor = pass.map(() => 100);
  for (const [name, values] of Object.entries(layers)) {
    const bars = values.map((value, x) => {
      const height = (100 * value) / top;
      floor[x] -= height;
      return value ? `M${x},${floor[x]}h1v${height}h-1z` : "";
    });
    $(`.${name}`, svg).setAttribute("d", bars.join(""));
  }
  const steps = layers.pass.map((value, x) => {
    const [from, to] = [layers.pass[x - 1] ?? value, value].map((it) => 100 - (100 * it) / top);
    return `M${x},${from}V${to}${value ? "h1" : ""}`;
  });
  $(".outline", svg).setAttribute("d", steps.join(""));
}
