// Requests to the server, and a loop that asks for news whether or not it was there a moment ago.

const POLL_MS = 300;
const HIDDEN_POLL_MS = 3000;
const token = new URLSearchParams(location.search).get("token");
const withToken = (path, more = {}) => `${path}?${new URLSearchParams({ token, ...more })}`;

class Refusal extends Error {}

/** Throws a `Refusal` with the server's reason, or another error if it cannot be reached. */
async function request(path, { query, form } = {}) {
  const options = form && { method: "POST", body: JSON.stringify(form) };
  const response = await fetch(withToken(path, query), options);
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

const problem = (error) =>
  error instanceof Refusal
    ? error.message.replace(/^./, (first) => first.toUpperCase())
    : "The server cannot be reached.";

async function keepAsking(ask) {
  let wake;
  document.addEventListener("visibilitychange", () => wake?.());
  for (;;) {
    let [tone, words] = ["success", "live"];
    try {
      await ask();
    } catch (error) {
      [tone, words] = ["failure", `${problem(error)} Trying again…`];
    }
    refill(byId("connection"), words, () => el(`span.chip.${tone}`, words));
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
    });
  }
}

// Or else the browser asks for an icon, without the token.
document.head.append(Object.assign(el("link"), { rel: "icon", href: "data:," }));
