// @ts-check
// The form for the API token. A token is kept only once the daemon has accepted it, so no bad one can lock the form away.

import { find, findInput, setText } from "./dom.js";

const storageKey = "capsync-token";
const field = findInput("#token");
/** @type {string | undefined} */
let offered;

/** @returns {Record<string, string>} */
export function authorization() {
  const token = offered ?? sessionStorage.getItem(storageKey);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

/** Whether the form is waiting for a token, or for the daemon's word on one. */
export const isAsking = () => !find("#login").hidden;

export function acceptToken() {
  if (offered) sessionStorage.setItem(storageKey, offered);
  offered = undefined;
  find("#login").hidden = true;
}

/** @param {string} fault what is wrong with the last token, if there was one */
export function askForToken(fault) {
  offered = undefined;
  sessionStorage.removeItem(storageKey);
  find("#login").hidden = false;
  setText(find("#refusal"), fault);
  field.ariaInvalid = String(fault !== "");
  field.focus();
}

/** @param {() => void} send asks the daemon with the token */
export function onToken(send) {
  find("#login").addEventListener("submit", (event) => {
    event.preventDefault();
    const token = field.value.trim();
    field.value = "";
    if (token === "") return askForToken("That token is only spaces. Copy it again.");
    if (/\p{Cc}/u.test(token)) return askForToken("That token holds a control character. Copy it again.");
    // A header holds bytes: send UTF-8's, as curl would.
    offered = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("");
    setText(find("#refusal"), ""); // so that a second refusal is announced too
    send();
  });
}
