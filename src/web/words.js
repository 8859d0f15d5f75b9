// Numbers and times, in words.

/** @type {(value: number) => string} */
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${number(count) === "1" ? "" : "s"}`;

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds < 120) return counted(Math.floor(seconds), "second");
  if (seconds < 2 * 3600) return counted(Math.floor(seconds / 60), "minute");
  return seconds < 48 * 3600 ? counted(Math.floor(seconds / 3600), "hour") : counted(Math.floor(seconds / 86_400), "day");
}

export const inOrder = new Intl.Collator("en", { numeric: true }).compare;
