// The four charts of the last minute, and the small one in each row.

const NEWEST = 58;

function counted(field, label, whole, ofWhat) {
  return {
    field,
    tone: field,
    label,
    leastTop: 4,
    reading: (value) => [count(value), "per second"],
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
      p50 === null ? "No responses in the last minute" : `p50\u00a0${estimate(p50)} · p99\u00a0${estimate(p99)}`,
  },
];

// The least number from `value` up that is round, and whose half is too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * (1 - 1e-9));
}

// The runs of seconds that have a value, each as a list of points.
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
  #traffic = null;
  // The second that the pointer or the arrow keys have chosen.
  #cursor = null;

  constructor() {
    this.#figures = CHARTS.map((chart) => {
      const figure = this.#root.appendChild(instantiate("chart").firstElementChild);
      figure.classList.add(chart.tone);
      write($(".label", figure), chart.label);
      const plot = $("svg", figure);
      plot.addEventListener("pointermove", (event) => {
        const { left, width } = plot.getBoundingClientRect();
        this.#point(Math.round((NEWEST * (event.clientX - left)) / width));
      });
      plot.addEventListener("pointerleave", () => this.#point(null));
      return figure;
    });
    this.#root.addEventListener("blur", () => this.#point(null));
    this.#root.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1, Home: -NEWEST, End: NEWEST }[event.key];
      if (!step || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#point((this.#cursor ?? NEWEST) + step);
    });
  }

  show(traffic) {
    this.#traffic = traffic;
    CHARTS.forEach((chart, at) => this.#draw(chart, this.#figures[at]));
  }

  #point(second) {
    this.#cursor = second === null ? null : Math.max(0, Math.min(NEWEST, second));
    if (this.#traffic) this.show(this.#traffic);
  }

  #draw(chart, figure) {
    const values = this.#traffic.history[chart.field];
    const top = roundUp(Math.max(chart.leastTop, ...values));
    const runs = runsOf(values, top);
    const at = this.#cursor ?? NEWEST;
    const chosen = runs.flat().find(([x]) => x === at);
    const paths = {
      line: runs.map((run) => `M${run.join("L")}`).join(""),
      // A line of no length still gets its round caps, which make a dot.
      lone: runs.map((run) => (run.length === 1 ? `M${run[0]}h0` : "")).join(""),
      area: runs.map((run) => `M${run[0][0]},100L${run.join("L")}V100z`).join(""),
      cursor: this.#cursor === null ? "" : `M${at},0V100`,
      dot: chosen ? `M${chosen}h0` : "",
    };
    for (const [name, path] of Object.entries(paths)) $(`.${name}`, figure).setAttribute("d", path);

    const [value, unit] = chart.reading(values[at]);
    write($(".value", figure), value);
    write($(".unit", figure), unit);
    write($(".when", figure), this.#cursor === null ? "" : `${NEWEST + 1 - at} s ago`);
    write($(".summary", figure), chart.summary(this.#traffic.minute));
    write($(".top-tick", figure), runs.length ? chart.tick(top) : "");
    write($(".middle-tick", figure), runs.length ? chart.tick(top / 2) : "");
  }
}

// Stacks each second's successes, exceptions and refusals.
function drawSpark(svg, { pass, block, exception }) {
  const layers = {
    pass: pass.map((passed, x) => Math.max(0, passed - exception[x])),
    exception,
    block,
  };
  const top = Math.max(1, ...pass.map((_, x) => layers.pass[x] + exception[x] + block[x]));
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
