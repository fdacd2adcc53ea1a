// The timeline.

const EVENT_TONES = {
  refusing: "warn",
  breaker_open: "bad",
  breaker_half_open: "warn",
  breaker_closed: "good",
  held: "warn",
  redis_away: "bad",
  redis_connected: "good",
  diagnostic: "warn",
  action: "rt",
  reloaded: "rt",
};

const EVENTS = {
  empty: ["Nothing has happened yet", "Refusals, breakers, holds, reloads and operators' actions will show here."],
  unmatched: ["Nothing had happened by then", "Go back to now to see later events."],
  key: ({ at, kind, rule, text }) => JSON.stringify([at, kind, rule, text]),
  fill(item, event, { replicas }) {
    item.className = `event ${EVENT_TONES[event.kind] ?? ""}`;
    write($(".at", item), moment(event.at));
    $(".at", item).onclick = () => {
      choose({ at: event.at, events_offset: 0 });
      $("#traffic").scrollIntoView({ block: "nearest" });
    };
    writeIfAny($(".name", item), event.rule);
    $(".name", item).onclick = () => choose({ rule: event.rule });
    write($(".what", item), event.client ? `${event.text}: ${event.client}` : event.text);
    const where = event.replicas.length > 1 ? `on ${event.replicas.length} replicas` : event.replicas.map((name) => `on ${name}`)[0];
    const repeats = event.kind === "refusing" || event.kind === "shadow" ? "" : `${count(event.times)} times `;
    const notes = [event.operator && `by ${event.operator}`, event.times > 1 && `${repeats}until ${moment(event.until)}`, replicas.length > 1 && where];
    write($(".notes", item), notes.filter(Boolean).join(" · "));
    writeIfAny($(".details", item), event.details.join("\n"));
    $(".undo", item).hidden = event.undo === null;
    $(".undo", item).onclick = () => undo(event.undo);
  },
};
