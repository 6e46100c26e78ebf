// A choice is a button, which opens a dialog that gives its price before it can be confirmed.

const PRICE_DELAY_MS = 250;
const TOAST_MS = 6000;
const WORDS_ASKED = {
  send_back: { label: "What should change?", required: true },
  tell: { label: "For the agent", required: true },
  reject: { label: "Why? You may leave this empty." },
  retry: { label: "An instruction to put before its prompt. You may leave this empty." },
};
const LIMIT_LABELS = {
  max_iterations: "Iterations",
  max_attempts: "Attempts",
  max_tokens: "Tokens",
  max_cost: "Dollars",
  max_time: "Running time",
  max_parallel: "Nodes at a time",
};
const GRAVE = new Set(["cancel", "reject"]);

function choiceButton(choice, look = ".choice-button") {
  const grave = GRAVE.has(choice.kind) ? ".grave" : "";
  return button(`${look}${grave}`, choice.label, () => {
    if (!document.querySelector("dialog")) new ChoiceDialog(choice).open();
  });
}

function toast(words) {
  const note = Object.assign(el("p.toast", words), { role: "status" });
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  if (words.includes("\n"))
    note.append(
      "\n",
      button(".quiet", "Close", () => note.remove()),
    );
  else setTimeout(() => note.remove(), TOAST_MS);
}

class ChoiceDialog {
  key = crypto.randomUUID();
  seen = run.records;
  text = Object.assign(el("textarea"), { rows: 4 });
  now = Object.assign(el("input"), { type: "checkbox" });
  node = el("select");
  limitBox = el("div.limits");
  limits = new Map();
  price = Object.assign(el("p.price"), { role: "status" });
  error = Object.assign(el("p.error"), { role: "alert" });

  constructor(choice) {
    this.choice = choice;
    this.asked = WORDS_ASKED[choice.kind];
    const look = GRAVE.has(choice.kind) ? ".grave" : "";
    // The second click of a double click may land here, on a button that was not there before.
    this.confirm = button(
      `.choice-button.confirm${look}`,
      choice.label,
      (event) => event.detail < 2 && this.send(),
    );
    fill(
      this.node,
      (choice.nodes ?? []).map((name) => new Option(name, name)),
    );
    this.dialog = el(
      "dialog",
      el("h2", choice.label, choice.node && choice.kind !== "retry" && `: ${choice.node}`),
      this.node.length > 0 && el("label", "Node", this.node),
      this.asked && el("label", this.asked.label, this.text),
      choice.kind === "tell" &&
        run.outcome.kind === "active" &&
        el("label.inline", this.now, "End its present turn first"),
      this.limitBox,
      this.price,
      this.error,
      el(
        "div.buttons",
        button(".choice-button", "Not now", () => this.dialog.close()),
        this.confirm,
      ),
    );
    this.dialog.addEventListener("close", () => this.dialog.remove());
    this.dialog.addEventListener("input", ({ target }) => {
      if (target === this.text) this.enable();
      else this.askPrice(PRICE_DELAY_MS);
    });
  }

  open() {
    document.body.append(this.dialog);
    this.dialog.showModal();
    this.askPrice(0);
  }

  get form() {
    const { kind, node, launch, snapshot, limits } = this.choice;
    const raised = [...this.limits].filter(([, input]) => input.value.trim() !== input.inForce);
    return {
      kind,
      node: node ?? (this.node.value || null),
      launch,
      snapshot,
      limits: this.limits.size
        ? Object.fromEntries(raised.map(([name, input]) => [name, input.value]))
        : limits,
      text: this.text.value,
      now: this.now.checked,
    };
  }

  enable() {
    const lacksWords = this.asked?.required && !this.text.value.trim();
    this.confirm.disabled = Boolean(!this.isPriced || lacksWords || this.isSending);
  }

  askPrice(delay) {
    this.isPriced = false;
    this.enable();
    fill(this.price, "Working out its price…");
    fill(this.error);
    clearTimeout(this.timer);
    const timer = (this.timer = setTimeout(async () => {
      const quote = await request(`${location.pathname}/price`, { form: this.form }).catch(
        (error) => ({ error }),
      );
      if (timer !== this.timer) return;
      if (this.choice.kind === "raise_limit" && this.limits.size === 0)
        this.showLimits(quote.limits ?? {});
      fill(this.price, quote.price && [el("b", "Its price. "), quote.price]);
      fill(this.error, quote.error && problem(quote.error));
      this.isPriced = Boolean(quote.price);
      this.enable();
    }, delay));
  }

  showLimits(inForce) {
    for (const [name, amount] of Object.entries(inForce)) {
      const value = this.choice.limits?.[name] ?? amount;
      this.limits.set(name, Object.assign(el("input"), { name, value, inForce: amount }));
      this.limitBox.append(
        el("label", `${LIMIT_LABELS[name] ?? name}, now ${amount}`, this.limits.get(name)),
      );
    }
  }

  async send() {
    this.isSending = true;
    this.enable();
    fill(this.error);
    // A command for a run that is at work is not about one moment of it.
    const seen = this.choice.always ? null : this.seen;
    try {
      const form = { ...this.form, key: this.key, seen };
      toast((await request(`${location.pathname}/commands`, { form })).said);
      this.dialog.close();
    } catch (error) {
      fill(this.error, problem(error));
    }
    this.isSending = false;
    this.enable();
  }
}
