/**
 * Null for something that does not exist.
 * @template T
 * @param {string[]} path
 * @param {Record<string, string>} query
 * @returns {Promise<T | null>}
 */
export async function get(path, query = {}) {
  const url = new URL(`api/v1/${path.map(encodeURIComponent).join("/")}`, location.href);
  url.search = String(new URLSearchParams(query));
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(30_000) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
