// Package guard has the three gates that give an instance its verdict, and the words that all
// of capsync shares: readings, records, directives, amounts and policies. It has no I/O or clock.
package guard
