// The form for overriding a rule or adding one. Its fields are those of a rule file.

const editor = $("#editor");

// The field that an operator most likely wants, and its present value where the description starts with that.
function mainField({ kind, description }) {
  const first = description.split(" ")[0];
  const fields = { rate: ["rate", first], in_flight: ["in_flight", first], breaker: ["breaker.open_for", ""], adaptive: ["adaptive.max", ""] };
  return fields[kind] ?? ["", ""];
}

function addField([field, value]) {
  const row = $(".fields", editor).appendChild(instantiate("field").firstElementChild);
  $(".field", row).value = field;
  $(".given", row).value = $(".given", row).dataset.present = value;
  return row;
}

// Without a rule, it is for a new one.
function edit(rule, suggested) {
  const form = $("form", editor);
  form.reset();
  write($("h2", editor), rule ? `Override ${rule.name}` : "Add a rule");
  writeIfAny($(".error", editor), "");
  form.elements.rule.value = rule?.name ?? "";
  form.elements.rule.closest("label").hidden = Boolean(rule);
  form.elements.shadow.checked = rule?.shadow ?? false;
  form.elements.shadow.dataset.present = form.elements.shadow.checked;
  $(".fields", editor).replaceChildren();
  const [first] = (rule ? [mainField(rule)] : [["resource", ""], ["rate", ""], ["by", ""]]).map(addField);
  if (suggested) $(".given", first).value = $(".given", first).value.replace(/^\d+/, suggested);
  editor.showModal();
}

// Lists, tables, `true` and `null` are written as JSON. All else is text, which a rule reads as numbers too.
function valueOf(text) {
  if (!/^([[{"]|true$|false$|null$)/.test(text)) return text;
  try {
    return JSON.parse(text);
  } catch {
    throw new Error(`${text} is not valid JSON. Write a table as {"key": "client-ip", "values": ["192.0.2.1"]}.`);
  }
}

onClick("#editor .more", () => $(".field", addField(["", ""])).focus());
onSubmit("#editor form", ({ elements: { rule, shadow, time } }) =>
  attempt(() => {
    const set = Object.create(null);
    for (const row of $(".fields", editor).children) {
      const [[field, inner], given] = [$(".field", row).value.trim().split("."), $(".given", row)];
      const text = given.value.trim();
      if (!field || !text || text === given.dataset.present) continue;
      set[field] = inner ? { ...set[field], [inner]: valueOf(text) } : valueOf(text);
    }
    if (String(shadow.checked) !== shadow.dataset.present) set.shadow = shadow.checked;
    if (Object.keys(set).length === 0) throw new Error("Nothing is changed yet.");
    return setOverride(rule.value, set, time.value || undefined);
  }),
);
