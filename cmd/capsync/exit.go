package main

import (
	"errors"
	"strconv"
)

// The exit statuses. They are part of the command line's contract.
const (
	exitOK       = 0
	exitFailed   = 1
	exitUsage    = 2
	exitUnplaced = 3
)

// exitError ends the program with a status of its own. With a nil err nothing
// is printed: the command has said it all.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string {
	if e.err == nil {
		return "exit status " + strconv.Itoa(e.code)
	}
	return e.err.Error()
}

func (e exitError) Unwrap() error { return e.err }

// usageError marks err as bad usage or bad config. Nil stays nil.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return exitError{code: exitUsage, err: err}
}

// asExit gives err its exit status, which is exitFailed unless it has one.
func asExit(err error) exitError {
	if own, ok := errors.AsType[exitError](err); ok {
		if own.err == nil {
			return own
		}
		return exitError{code: own.code, err: err}
	}
	return exitError{code: exitFailed, err: err}
}
