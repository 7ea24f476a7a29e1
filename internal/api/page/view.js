// @ts-check
// What the daemon sends the page. The types mirror those of ../view*.go.

/** @typedef {"advertised" | "warned" | "withheld" | "unpublished" | "standby" | "observed" | "gone"} State */
/** @typedef {Partial<Record<State, number>>} Tally */
/**
 * @typedef {{name: string, registry: string, where: string, state: State, label: string, since?: string, attention: boolean,
 *   headroom?: number, threshold: number, quota: string, history?: number[], reason: string, until?: string, notes: string,
 *   verdict: string, weight: string, words: string}} Row
 */
/**
 * @typedef {{service: string, name: string, total: number, all: Tally, serving: number, elsewhere: number, lowest?: number, traffic: string,
 *   waiting: number, foldable: number, open: boolean, rows?: Row[], left_out: number}} Pool
 */
/** @typedef {{at: string, name: string, from: string, state: State, label: string, reason: string, why: string}} Change */
/** @typedef {{service: string, name: string, changes: Change[], left_out: number}} Changes */
/** @typedef {{name: string, ready: boolean, problem: boolean, members?: string[]}} System */
/** @typedef {{name: string, waiting: string, share_pct: number}} Caller */
/** @typedef {{service: string, waiting: string, callers?: Caller[]}} Queue */
/** @typedef {{name: string, left: string, left_pct: number, reserve_pct: number, renews: string, renews_at?: string}} Budget */
/**
 * @typedef {{end: string, step_s: number, instances: {name: string, headroom: number[], threshold: number[], out: number[]}[],
 *   wait_s?: number[], quotas?: {name: string, used: number[]}[]}} Timeline
 */
/**
 * @typedef {{version: string, stuck: boolean, started_at?: string, scope?: string[], missing: string, total: number, all: Tally, services: number,
 *   attention: number, troubled: string, waiting: number, problems?: string[], warnings?: string[], pools?: Pool[],
 *   matched: number, rows_left_out: number, pools_left_out: number, next_rows: number, elsewhere?: string[], changes?: Changes[],
 *   changed_left_out: number, overrides?: {text: string, since?: string, until?: string}[], registries?: System[], peers?: System, reports?: string[],
 *   queues?: Queue[], budgets?: Budget[], timeline?: Timeline, withheld?: {name: string, service: string, of: string}[]}} View
 */

/**
 * Filters the rows that a view already has. A page does so while it is paused, or gets no answer.
 * @param {View} view
 * @param {URLSearchParams} choices
 * @returns {View}
 */
export function narrow(view, choices) {
  const words = choices.get("filter")?.toLowerCase().match(/\S+/g) ?? [];
  const [state, attention] = [choices.get("state"), choices.has("attention")];
  if (words.length === 0 && !state && !attention) return view;
  /** @param {Row} row */
  const passes = (row) => words.every((word) => row.words.includes(word)) && (!state || row.state === state) && (!attention || row.attention);
  const pools = view.pools?.map((pool) => ({ ...pool, rows: pool.rows?.filter(passes) }));
  return { ...view, pools: pools?.filter((pool) => pool.rows?.length) };
}
