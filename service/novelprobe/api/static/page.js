// What both pages have: the error message, the key's form, and one load at a time.

import { KeyError, saveKey, savedKey } from "./api.js";

export const $ = (id) => document.getElementById(id);
export const decimal = (score) => score.toFixed(3);

// Strings become text nodes, so no user's text is ever read as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export async function attempt(action, signal) {
  $("error").hidden = true;
  try {
    await action(signal);
  } catch (error) {
    if (signal?.aborted) return;
    $("error").textContent = error.message;
    $("error").hidden = false;
    if (error instanceof KeyError) {
      $("key-form").hidden = false;
      $("key-form").scrollIntoView({ block: "nearest" });
      $("key").focus();
    }
    $("error").scrollIntoView({ block: "nearest" });
  }
}

let running = null;

export const stop = () => running?.abort();

// Stops the action before it, whose late reply would overwrite this one's.
export function start(action) {
  stop();
  running = new AbortController();
  return attempt(action, running.signal);
}

export function onNewKey(listener) {
  $("key").value = savedKey();
  $("key-form").hidden = !savedKey();
  $("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    saveKey($("key").value);
    listener();
  });
}
