/**
 * Null for something that does not exist.
 * @template T
 * @param {string[]} path
 * @returns {Promise<T | null>}
 */
export async function get(...path) {
  const url = `api/v1/${path.map(encodeURIComponent).join("/")}`;
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(30_000) });
  if (response.status === 404) return null;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
