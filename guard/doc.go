// Package guard decides: the verdict on an instance, the traffic it should
// expect, the routing of its pool, and where a task fits. It has no I/O,
// clock, goroutine or logger: time is an argument.
package guard
