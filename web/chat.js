// A chat as it is stored; docs/chat-page.md has the format. Its messages form a tree: an edit or a retry adds a
// sibling and removes nothing. Messages are known by their index, and `leaf` is the last one in view.

export const CHAT_VERSION = 1;
const ROOT = -1;
const TITLE_LENGTH = 60;

// crypto.randomUUID is missing over plain HTTP.
export function newId() {
  return [...crypto.getRandomValues(new Uint32Array(3))].map((word) => word.toString(36)).join("");
}

export function newChat() {
  return { version: CHAT_VERSION, id: newId(), revision: 0, title: "", updated: 0, leaf: ROOT, messages: [] };
}

function isMessage(message, index) {
  const isOptional = (name, type) => message[name] === undefined || typeof message[name] === type;
  return (
    ["user", "assistant"].includes(message?.role) &&
    typeof message.content === "string" &&
    Number.isInteger(message.parent) &&
    message.parent >= ROOT &&
    message.parent < index &&
    ["reasoning", "model", "finish", "error"].every((name) => isOptional(name, "string")) &&
    isOptional("stats", "object") &&
    Object.values(message.stats ?? {}).every(Number.isFinite)
  );
}

export function isChat(record) {
  return (
    record?.version === CHAT_VERSION &&
    [record.id, record.title].every((value) => typeof value === "string") &&
    [record.revision, record.updated, record.leaf].every(Number.isInteger) &&
    Array.isArray(record.messages) &&
    record.messages.every(isMessage) &&
    record.messages[record.leaf] !== undefined
  );
}

export function addMessage(chat, parent, message) {
  chat.leaf = chat.messages.push({ parent, ...message }) - 1;
  chat.updated = Date.now();
  chat.title ||= [...message.content.trim().replace(/\s+/g, " ")].slice(0, TITLE_LENGTH).join("");
  return chat.leaf;
}

// The messages from the first to `last`.
export function pathTo(chat, last) {
  const path = [];
  for (let index = last; index !== ROOT; index = chat.messages[index].parent) path.push(index);
  return path.reverse();
}

export function childrenOf(chat, parent) {
  return [...chat.messages.keys()].filter((index) => chat.messages[index].parent === parent);
}

// Brings a message into view, with the newest of what followed it.
export function showBranch(chat, index) {
  for (let next = index; next !== undefined; next = childrenOf(chat, next).at(-1)) chat.leaf = next;
}

// The `messages` of a request for the reply to `last`. Replies that never got to an answer are left out.
export function requestMessages(chat, last, systemPrompt) {
  const turns = pathTo(chat, last)
    .map((index) => chat.messages[index])
    .filter((message) => message.content)
    .map(({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning || undefined }));
  return systemPrompt.trim() ? [{ role: "system", content: systemPrompt }, ...turns] : turns;
}
