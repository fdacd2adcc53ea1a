// Lists whose items keep their elements from one refresh to the next, so that focus and selections stay.

const PAGE_SIZE = 12;

class Items {
  #parent;
  #template;
  #kind;
  #elements = new Map();

  constructor(parent, template, kind) {
    this.#parent = parent;
    this.#template = template;
    this.#kind = kind;
  }

  show(items, context) {
    const focused = document.activeElement;
    const before = this.#elements;
    this.#elements = new Map();
    for (const item of items) {
      let key = this.#kind.key(item);
      while (this.#elements.has(key)) key += "+";
      const element = before.get(key) ?? instantiate(this.#template).firstElementChild;
      before.delete(key);
      this.#kind.fill(element, item, context);
      this.#elements.set(key, element);
    }
    before.forEach((element) => element.remove());
    [...this.#elements.values()].forEach((element, at) => {
      if (this.#parent.children[at] !== element) this.#parent.insertBefore(element, this.#parent.children[at] ?? null);
    });
    // An element that moves loses the focus.
    if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  }
}

// One page of a card's list.
class List {
  #root;
  #kind;
  #items;
  #page = { offset: 0, matching: 0 };

  constructor(name, kind, turnTo) {
    this.#kind = kind;
    this.#root = $(`#${name}`);
    this.#root.append(instantiate("list"));
    this.#items = new Items($(".items", this.#root), name, kind);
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
    this.#items.show(items, snapshot);

    write($(".count", root), matching < total ? `${count(matching)} of ${count(total)}` : count(total));
    $(".list", root).hidden = items.length === 0;
    $(".empty", root).hidden = items.length > 0;
    const [title, advice] = total > 0 ? (this.#kind.unmatched ?? ["Nothing matches the filter", "Try a shorter part of the name."]) : this.#kind.empty;
    write($(".empty b", root), title);
    write($(".empty p", root), advice);

    $("footer", root).hidden = matching <= PAGE_SIZE;
    write($(".range", root), `${count(offset + 1)}–${count(offset + items.length)} of ${count(matching)}`);
    // Not `disabled`, which would take the focus away on the last page.
    for (const [button, step] of this.#pagers()) button.ariaDisabled = !this.#has(step);
  }
}
