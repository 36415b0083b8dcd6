// The requests that the page makes.
import { settings } from "./settings.js";

// `status` is HTTP's, or 0 for a connection that failed. The message is for the user.
class RequestError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");

function errorFrom(status, body) {
  const error = body?.error;
  if (status === 401)
    return new RequestError(status, settings.key ? "The server refused the API key." : "The server needs an API key.");
  if (error?.code === "context_length_exceeded") {
    const reason = sentence(error.message.replace(/^messages: /, ""));
    return new RequestError(status, `The context is full. ${reason} You can edit a message or start a new chat.`);
  }
  return new RequestError(status, error?.message ? sentence(error.message) : `The server answered ${status}.`);
}

async function request(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  if (settings.key) headers.Authorization = `Bearer ${settings.key}`;
  let response;
  try {
    response = await fetch(path, { ...options, headers, cache: "no-store" });
  } catch {
    throw new RequestError(0, "The server can't be reached.");
  }
  // A proxy's error may not be JSON.
  if (!response.ok) throw errorFrom(response.status, await response.json().catch(() => null));
  return response;
}

export async function listModels() {
  return (await (await request("v1/models")).json()).data;
}

// It fails for a model that isn't loaded, rather than load it.
export async function samplingDefaults(model) {
  const response = await request(`props?model=${encodeURIComponent(model)}&autoload=false`);
  return (await response.json()).default_generation_settings.params;
}

// Yields the data of each server-sent event, until the stream ends or breaks.
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (partial + value).split("\n");
    partial = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield line.slice("data:".length).trim();
  }
}

// Yields the chunks of a chat completion. It throws unless the reply came to its end.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  let isWhole = false;
  for await (const data of eventsOf(await request("v1/chat/completions", { method: "POST", body, signal }))) {
    if (data === "[DONE]") {
      isWhole = true;
      continue;
    }
    const chunk = JSON.parse(data);
    if (chunk.error) throw errorFrom(500, chunk);
    yield chunk;
  }
  if (!isWhole) throw new RequestError(0, "The connection was lost before the reply ended.");
}
