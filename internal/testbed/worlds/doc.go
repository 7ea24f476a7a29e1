// Package worlds judges a core in simulation. It draws worlds by seed, runs each with and without
// capsync on the same arrivals, and checks the promises from outside, by the world's own truth.
//
// A world is held to some thousands of calls and probes, which leaves these unexplored:
//   - A pool that takes more than about 100 calls a second. A large limit is one of tokens, and each call takes many.
//   - The whole of a window of an hour or a day. The run is a busy spell of some minutes, on a limiter that is
//     partly used and may reset meanwhile. Its load is a share of what the pool can serve in that spell.
//   - Small harm where a limit is tiny: a tenth of the worlds have under 40 calls.
//   - Several daemons, a registry that fails, the time that a restart takes, and edits of the config.
//   - Instances that come, go or share a quota, calls of different sizes, and clients that retry.
package worlds
