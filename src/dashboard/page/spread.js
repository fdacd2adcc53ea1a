// How use is spread over a rule's clients, and what another limit would refuse.

const BARS = 30;

let spread = null;

function showSpread(latest = spread) {
  spread = latest;
  const root = $("#spread");
  root.hidden = !spread || spread.uses.length === 0;
  if (root.hidden) return;
  const { uses, when, limit, includes_refused, complete_from } = spread;
  const input = $("input", root);
  input.placeholder = limit;
  const tried = input.value !== "" && input.validity.valid ? Number(input.value) : limit;
  const sum = (each) => uses.reduce((total, [used, clients]) => total + clients * each(used), 0);
  const [clients, most] = [sum(() => 1), uses.at(-1)[0]];
  write($(".lead", root), `${plural(clients, "client")} ${when}. The heaviest ${includes_refused ? "asked for" : "used"} ${count(most)}.`);

  const width = Math.ceil(Math.max(most, limit) / BARS);
  const bars = Array.from({ length: Math.ceil(Math.max(most, limit) / width) }, () => 0);
  for (const [used, number] of uses) bars[Math.ceil(used / width) - 1] += number;
  // The few clients that matter would not show beside the many on a linear scale.
  const height = (number) => (100 * Math.log1p(number)) / Math.log1p(Math.max(...bars));
  const path = (isOver) => bars.map((number, x) => (number && x * width >= tried === isOver ? `M${x + 0.1},100v${-height(number)}h.8V100z` : "")).join("");
  $("svg", root).setAttribute("viewBox", `0 0 ${bars.length} 100`);
  $(".pass", root).setAttribute("d", path(false));
  $(".block", root).setAttribute("d", path(true));
  $(".cursor", root).setAttribute("d", `M${Math.min(bars.length, tried / width)},0V100`);
  write($(".times :last-child", root), count(bars.length * width));

  const over = sum((used) => Number(used > tried));
  const amount = sum((used) => Math.max(0, used - tried));
  const parts = `${tried + 1 < complete_from ? "at least " : ""}${plural(over, "client")} (${share(over, clients)}) and ${share(amount, sum((used) => used))} of their use`;
  const answer = over === 0 ? "would refuse nobody." : `would refuse ${parts}.`;
  const unknown = "refuses no more than now. To see what clients ask for beyond the limit, use shadow mode.";
  write($("output", root), includes_refused || over > 0 || most < limit ? answer : unknown);
  $(".adopt", root).hidden = tried === limit;
}

$("#spread input").addEventListener("input", () => showSpread());
