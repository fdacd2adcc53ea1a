// Acting: the change is shown first, and can be undone afterwards.

const review = $("#review");
let confirmed = null;

function describeAllowance({ limit, used, held_for_seconds: held, breaker }) {
  const amounts = breaker ? BREAKER_STATES[breaker][0].toLowerCase() : `${count(used)} of ${count(limit)} used`;
  return held ? `${amounts}, held for ${age(Math.ceil(held))}` : amounts;
}

// `send` makes the request, as a dry run or for real. `preview` gives a title, and rows from the dry run's answer.
async function propose(send, preview) {
  const [title, rows] = preview(await send(true));
  write($("h2", review), title);
  const cells = rows.filter(([, text]) => text).flatMap(([name, text]) => [element("dt", name), element("dd", text)]);
  $("dl", review).replaceChildren(...cells);
  writeIfAny($(".error", review), "");
  confirmed = () => send(false);
  review.showModal();
}

// Shows why something failed where the reader is looking.
async function attempt(work) {
  try {
    await work();
  } catch (error) {
    const dialog = [review, $("#editor"), $("#rule")].find((it) => it.open);
    if (dialog) {
      writeIfAny($(".error", dialog), error.message);
      $(".error", dialog).scrollIntoView({ block: "nearest" });
    } else {
      announce(error.message, null, "bad");
    }
  }
}

function announce(text, undoId, tone = "good") {
  const notice = $("#notice");
  // Only what is inside an open dialog can be reached.
  ($("#rule").open ? $("#rule") : document.body).append(notice);
  notice.hidden = false;
  setTone(notice, tone);
  write($("p", notice), text);
  $(".undo", notice).hidden = !undoId;
  $(".undo", notice).onclick = () => undo(undoId);
}

function changeAllowance(target, action, time) {
  const send = (dry_run) => ask("allowance", { method: "POST", body: { ...target, action, time, dry_run } });
  const [title, after] = {
    hold: [`Hold for ${time}?`, shown.rule?.shadow ? "nothing is refused while the rule is in shadow mode" : `every request is refused for ${time}`],
    reset: ["Reset?", "nothing is used, any hold ends, and a breaker closes"],
    release: ["Release?", "any hold ends, and what is used stays used"],
  }[action];
  const finality = (it) => ["Undo", !it.can_be_undone && "not possible for this action"];
  const client = (it) => it.client && (it.key || "the one that you chose");
  return attempt(() => propose(send, (it) => [title, [["Rule", it.rule], ["Client", client(it)], ["Now", describeAllowance(it)], ["After", after], finality(it)]]));
}

const ruleRows = (it) => [
  ["Rule", it.rule],
  ["Now", it.before],
  ["After", it.after ?? (it.before && "the rule is gone")],
  ["Counts", it.starts_afresh && "start afresh"],
];

function setOverride(rule, set, time) {
  const send = (dry_run) => ask("override", { method: "POST", body: { rule, set, time, dry_run } });
  const fields = Object.entries(set).map(([field, value]) => `${field} = ${JSON.stringify(value)}`).join("\n");
  const title = (it) => `${it.after && !it.before ? "Add the rule" : "Override the rule"} ${time ? `for ${time}` : "until removed"}?`;
  return attempt(() => propose(send, (it) => [title(it), [...ruleRows(it), ["Sets", fields]]]));
}

function removeOverride({ rule, id }) {
  const send = (dry_run) => ask("override", { method: "DELETE", query: { rule, id, dry_run } });
  return attempt(() => propose(send, (it) => ["Remove the override?", ruleRows(it)]));
}

function undo(id) {
  const send = (dry_run) => ask("undo", { method: "POST", body: { id, dry_run } });
  return attempt(() => propose(send, (it) => ["Undo this action?", [["Action", it.change.replace(/^Undid /, "")], ...ruleRows(it)]]));
}

onSubmit("#review form", async (form) => {
  form.inert = true;
  await attempt(async () => {
    const { rule, change, undo: undoId, silent_replicas: silent } = await confirmed();
    [review, $("#editor")].forEach((dialog) => dialog.close());
    announce(`${rule}: ${change}${silent ? `. ${plural(silent, "replica")} did not confirm.` : ""}`, undoId, silent ? "warn" : "good");
    afterAction();
  });
  form.inert = false;
});
onClick("#notice .dismiss", () => ($("#notice").hidden = true));
for (const button of document.querySelectorAll("dialog .cancel")) {
  button.addEventListener("click", () => button.closest("dialog").close());
}
