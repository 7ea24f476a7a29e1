// Package setting holds what every package that takes settings needs: an error
// that names its key, globs, allowed hosts, and the files of a TLS client.
package setting

import "fmt"

// Error is a fault in one setting. The config file's reader finds the line by Key.
type Error struct {
	// Key is the setting's name in the config file.
	Key string
	// Problem reads on from Key, and never quotes a secret.
	Problem error
}

// Errorf gives an *Error.
func Errorf(key, format string, args ...any) error {
	return &Error{Key: key, Problem: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Key + " " + e.Problem.Error() }

func (e *Error) Unwrap() error { return e.Problem }
