// The table of resources.

const OTHER = "<other>";
const ABOUT_OTHER = "Requests that matched no route, or whose names had no room";

const RESOURCES = {
  empty: ["No requests yet", "Each resource appears here with its first request through the layer."],
  key: (resource) => resource.name,
  fill(row, { name, minute, in_flight, history }, snapshot) {
    writeName($(".name", row), name);
    writeIfAny($(".about", row), name === OTHER && ABOUT_OTHER);
    $(".name", row).ariaPressed = name === snapshot.traffic.name;
    drawSpark($(".spark", row), history);
    row.onclick = () => {
      choose({ resource: name === view.resource ? null : name, rules_offset: 0 });
      $("#traffic").scrollIntoView({ block: "nearest" });
    };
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
