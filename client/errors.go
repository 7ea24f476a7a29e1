package client

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// ErrUnreachable is wrapped by the error of a call that got no answer, unless
// the caller's context ended or the daemon's certificate is not trusted.
var ErrUnreachable = errors.New("no daemon answers")

// Failure is the daemon's refusal of a request, and the body of every error answer.
type Failure struct {
	// StatusCode is the answer's HTTP status.
	StatusCode int    `json:"-"`
	Message    string `json:"error"`
}

func (f *Failure) Error() string { return text.Clean(f.Message) }

// NoRoomError says that a request's need did not fit within its wait, and in Directive.Why what it waited for.
type NoRoomError struct {
	Service string
	guard.Placement
}

func (e *NoRoomError) Error() string {
	message := fmt.Sprintf("%q has no room", e.Service)
	if len(e.Largest) > 0 {
		message += fmt.Sprintf(", and the most that could fit is %v", e.Largest)
	}
	return text.Clean(message + ": " + cmp.Or(e.Directive.Why, fmt.Sprintf("capsync says %q", e.Directive.Action)))
}

// cleanError is safe to print, though its cause may quote the other side.
type cleanError struct{ cause error }

func (e cleanError) Error() string { return text.Clean(e.cause.Error()) }
func (e cleanError) Unwrap() error { return e.cause }

func (c *Client) unreachable(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("can't trust %s: %w", c.base, cleanError{err})
	}
	return fmt.Errorf("%w at %s: %w", ErrUnreachable, c.base, cleanError{err})
}

func (c *Client) refusal(status int, answer []byte) error {
	failure := &Failure{StatusCode: status}
	switch {
	case json.Unmarshal(answer, failure) == nil && failure.Message != "":
		return failure
	case status == http.StatusBadRequest && bytes.Contains(answer, []byte("HTTPS")):
		return fmt.Errorf("%s uses TLS: begin the address with https://", c.base)
	}
	return fmt.Errorf("%s answered %d %s, and does not look like capsync", c.base, status, http.StatusText(status))
}

// notCapsync is the error for a successful answer of the wrong shape.
func (c *Client) notCapsync() error {
	return fmt.Errorf("%s answered, but not with capsync's JSON: check the address", c.base)
}
