package probe

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/capsync/capsync/guard"
)

// failure names why no headers came. net/http's errors quote the answer, so they are not passed on.
func (x *exchange) failure(err error) *failure {
	if own, ok := errors.AsType[*failure](err); ok {
		return own
	}
	op, onSocket := errors.AsType[*net.OpError](err)
	switch handshake := x.tlsError.Load(); {
	case onSocket && op.Op == "proxyconnect":
		return fail(reasonProxy, "cannot reach the proxy: %s", socketProblem(op.Err))
	case errors.Is(err, context.Canceled) && x.stoppedRepeat.Load():
		return closedUnanswered()
	case errors.Is(err, context.Canceled):
		return &failure{guard.ReasonNotProbed, "the probe was cancelled"}
	case isTimeout(err) || x.Err() != nil: // the parser reports a line cut short as malformed
		return &failure{reasonTimeout, "no answer came within the probe's timeout"}
	case handshake != nil || onSocket && op.Op == "remote error": // TLS 1.3 refuses a client's certificate after the handshake
		return fail(reasonTLS, "TLS failed (check the scheme and the tls block): %.200s", socketProblem(err))
	case onSocket:
		return fail(reasonUnreachable, "cannot reach the instance: %s", socketProblem(err))
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return closedUnanswered()
	case isHeaderOverflow(err):
		return headersTooLarge()
	}
	return &failure{reasonBadResponse, "the answer is not HTTP: check the scheme and the port"}
}

func closedUnanswered() *failure {
	return &failure{reasonBadResponse, "the connection was closed without an answer"}
}

func headersTooLarge() *failure {
	return fail(reasonHeadersTooLarge, "the headers are larger than the limit of %d KiB", maxHeaderBytes>>10)
}

// isHeaderOverflow goes by the text, since net/http exports no error for it.
func isHeaderOverflow(err error) bool {
	return strings.Contains(err.Error(), "server response headers exceeded") || strings.Contains(err.Error(), "header list larger")
}

// socketProblem leaves out the local port, so that a detail stays the same from one probe to the next.
func socketProblem(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot look up " + lookup.Name + ": " + strings.TrimSpace(lookup.Err[strings.LastIndex(lookup.Err, ": ")+1:])
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	return err.Error()
}

func isTimeout(err error) bool {
	slow, ok := errors.AsType[net.Error](err)
	return ok && slow.Timeout() || errors.Is(err, context.Canceled)
}
