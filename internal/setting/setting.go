// Package setting holds what every package that takes settings needs: an error
// that names its key, globs, addresses, allowed hosts, and the files of a TLS client.
package setting

import (
	"fmt"
	"strings"
)

// Error is a fault in one setting. The config file's reader finds the line by Block and Key.
type Error struct {
	// Block is the inner block that holds the setting, as BlockName gives it, or empty.
	Block string
	// Key is the setting's name in the config file. It is empty when the fault is the whole block's.
	Key string
	// Problem reads on from Key, and never quotes a secret.
	Problem error
}

// Errorf gives an *Error.
func Errorf(key, format string, args ...any) error {
	return &Error{Key: key, Problem: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string {
	message := strings.TrimSpace(e.Key + " " + e.Problem.Error())
	if e.Block == "" {
		return message
	}
	return e.Block + ": " + message
}

func (e *Error) Unwrap() error { return e.Problem }

// BlockName names a block that has a label, as a file opens it.
func BlockName(kind, label string) string { return kind + ` "` + label + `"` }
