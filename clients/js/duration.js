/** @type {Record<string, number>} */
const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

/**
 * Reads a duration such as "1m30s". The daemon refuses a bad one.
 * @param {string | undefined} duration
 */
export function milliseconds(duration) {
  const parts = [...String(duration).matchAll(/(\d*\.?\d+)(ms|s|m|h)/g)];
  return parts.reduce((sum, [, number, unit]) => sum + Number(number) * MILLISECONDS[unit], 0);
}
