package probe

import (
	"fmt"

	"github.com/capsync/capsync/guard"
)

// Why a probe gave no figure. Package receipt declares why a receipt was refused.
const (
	reasonBadAddress       guard.Reason = "bad_address"
	reasonHostNotAllowed   guard.Reason = "host_not_allowed"
	reasonPlainHTTP        guard.Reason = "plain_http_refused"
	reasonLinkLocal        guard.Reason = "link_local_refused"
	reasonUnreachable      guard.Reason = "unreachable"
	reasonProxy            guard.Reason = "proxy_failed"
	reasonTimeout          guard.Reason = "timeout"
	reasonPutOff           guard.Reason = "parsing_put_off"
	reasonTLS              guard.Reason = "tls_failed"
	reasonBadResponse      guard.Reason = "bad_response"
	reasonRedirect         guard.Reason = "redirect"
	reasonErrorStatus      guard.Reason = "error_status"
	reasonCached           guard.Reason = "cached_response"
	reasonNoSignal         guard.Reason = "no_rate_limit_signal"
	reasonNoLimit          guard.Reason = "no_limit"
	reasonBadFigures       guard.Reason = "unusable_figures"
	reasonMissingFigure    guard.Reason = "figure_missing"
	reasonAmbiguousFigure  guard.Reason = "figure_ambiguous"
	reasonMalformedBody    guard.Reason = "malformed_body"
	reasonHeadersTooLarge  guard.Reason = "headers_too_large"
	reasonBodyTooLarge     guard.Reason = "body_too_large"
	reasonTooManyQuotas    guard.Reason = "too_many_quotas"
	reasonSecretInResponse guard.Reason = "secret_in_response"
)

// failure is why there is no figure. Its detail is built from capsync's own
// words and the config's: it never quotes an answer, which may echo a secret.
type failure struct {
	reason guard.Reason
	detail string
}

func fail(reason guard.Reason, format string, args ...any) *failure {
	return &failure{reason: reason, detail: fmt.Sprintf(format, args...)}
}

func (f *failure) Error() string { return f.detail }

func (f *failure) reading() guard.Reading {
	return guard.Reading{State: guard.Unknown, Reason: f.reason, Detail: f.detail}
}

func tooManyQuotas() *failure {
	return fail(reasonTooManyQuotas, "the answer has more than the limit of %d quotas", guard.MaxQuotas)
}
