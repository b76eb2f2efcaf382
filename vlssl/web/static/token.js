// The server's token. It arrives once in the address, and is kept in localStorage, which belongs to this port
// alone, unlike a cookie. All tabs share it, so a tab that outlives its server works again as soon as the
// next server's address is opened in the same browser.

const STORAGE_KEY = "vlssl-token";
let unstoredToken = null; // for a browser whose storage is full or switched off

function takeFromAddress() {
  const address = new URL(location.href);
  const token = address.searchParams.get("token");
  if (!token) return;
  try {
    localStorage.setItem(STORAGE_KEY, token);
  } catch {
    unstoredToken = token;
    return; // the address keeps it, so that a reload works
  }
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

/** The latest token that this browser was given for this server, or null. */
export function currentToken() {
  try {
    return unstoredToken ?? localStorage.getItem(STORAGE_KEY);
  } catch {
    return null;
  }
}

/** `fetch`, with the token in a header. */
export function fetchWithToken(address, options = {}) {
  const token = currentToken();
  const authorization = token ? { Authorization: `Bearer ${token}` } : {};
  return fetch(address, { ...options, headers: { ...options.headers, ...authorization } });
}

/** The address of an image or a link, which cannot send a header. */
export function withToken(path) {
  const token = currentToken();
  return token ? `${path}?${new URLSearchParams({ token })}` : path;
}

takeFromAddress();
