// Talking to the service.

const PATIENCE_MS = 8000;
// Made from the page's own address, so it is right under any prefix, with or without a slash.
const API = `${location.origin}${location.pathname.replace(/\/+$/, "")}/api`;

class SignedOut extends Error {}

// An answer in which the service says what is wrong with the request.
class Refused extends Error {}

async function ask(path, { query = {}, method = "GET", body, signal }) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null && value !== undefined));
  const response = await fetch(`${API}/${path}?${parameters}`, {
    method,
    ...(body && { headers: { "content-type": "application/json" }, body: JSON.stringify(body) }),
    signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)].filter(Boolean)),
    redirect: "manual",
    // Under the page's own policy, some browsers would not say where an action comes from.
    referrerPolicy: "same-origin",
  }).catch(() => {
    throw new Error("The service does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (!response.ok && typeof answer?.error === "string" && path !== "snapshot") throw new Refused(answer.error);
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
    throw new SignedOut("You are no longer signed in.");
  }
  if (!response.ok) throw new Error(`The service answered with status ${response.status}.`);
  if (answer === null) throw new Error("The service's answer could not be read.");
  return answer;
}
