package receipt

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsync/capsync/guard"
)

// Why a receipt is refused.
const (
	reasonMalformed     guard.Reason = "receipt_malformed"
	reasonBadAlgorithm  guard.Reason = "receipt_bad_algorithm"
	reasonWrongType     guard.Reason = "receipt_wrong_type"
	reasonUnknownKey    guard.Reason = "receipt_unknown_key"
	reasonBadSignature  guard.Reason = "receipt_bad_signature"
	reasonBadClaims     guard.Reason = "receipt_bad_claims"
	reasonWrongInstance guard.Reason = "receipt_wrong_instance"
	reasonReplayed      guard.Reason = "receipt_replayed"
	reasonExpired       guard.Reason = "receipt_expired"
	reasonNotYetValid   guard.Reason = "receipt_not_yet_valid"
)

// Error is a refused receipt. Its Detail quotes no text of the receipt.
type Error struct {
	Reason guard.Reason
	Detail string
}

func (e *Error) Error() string { return string(e.Reason) + ": " + e.Detail }

func refuse(reason guard.Reason, format string, args ...any) error {
	return &Error{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Expect is what a receipt must match. A check is waived only by saying so, never by an empty field.
type Expect struct {
	// Instance matches a sub that is its id, or node/id.
	Instance    guard.Key
	AnyInstance bool
	// Nonce is the one that was sent. AnyNonce is for stored receipts, whose nonce only the prober knew.
	Nonce    string
	AnyNonce bool
	// At is when the receipt must have been in date. Zero means now.
	At time.Time
}

// Verify gives the claims of a receipt that a key of the set signed and that
// is as expected. Every error is an *Error.
func (s KeySet) Verify(token string, want Expect) (Claims, error) {
	data, err := s.open(strings.TrimSpace(token))
	if err != nil {
		return Claims{}, err
	}
	claims, err := parseClaims(data)
	if err != nil {
		return Claims{}, refuse(reasonBadClaims, "the receipt's claims are not usable: %v", err)
	}
	if err := want.check(claims); err != nil {
		return Claims{}, err
	}
	return claims, nil
}

// open gives the payload if the signature holds.
func (s KeySet) open(token string) ([]byte, error) {
	if len(token) > MaxBytes {
		return nil, refuse(reasonMalformed, "the receipt is larger than the limit of %d MiB", MaxBytes>>20)
	}
	signed, err := jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.EdDSA, jose.ES256})
	if _, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		return nil, refuse(reasonBadAlgorithm, "the receipt's alg is not %s or %s", EdDSA, ES256)
	}
	if err != nil {
		return nil, refuse(reasonMalformed, "the receipt is not a compact JWS")
	}
	header := signed.Signatures[0].Protected
	if typ, _ := header.ExtraHeaders[jose.HeaderType].(string); strings.TrimPrefix(strings.ToLower(typ), "application/") != Type {
		return nil, refuse(reasonWrongType, "the receipt's typ is not %s", Type)
	}
	err = refuse(reasonUnknownKey, "no key in the JWKS has the receipt's kid")
	for _, key := range s.keys {
		if key.KeyID != header.KeyID {
			continue
		}
		if data, wrong := signed.Verify(key); wrong == nil {
			return data, nil
		}
		err = refuse(reasonBadSignature, "the receipt was not signed by the key that it names, or was changed since")
	}
	return nil, err
}

func (want Expect) check(c Claims) error {
	at := want.At
	if at.IsZero() {
		at = time.Now()
	}
	switch {
	case !want.AnyInstance && c.Subject != want.Instance.ID && c.Subject != want.Instance.String():
		return refuse(reasonWrongInstance, "the receipt's sub is not %q", want.Instance.String())
	case !want.AnyNonce && (c.Nonce == "" || c.Nonce != want.Nonce):
		return refuse(reasonReplayed, "the receipt's nonce is not the one that was sent: it is replayed or cached")
	case at.After(c.Expiry.Add(skew)):
		return refuse(reasonExpired, "the receipt's exp is more than %v in the past", skew)
	case at.Before(c.IssuedAt.Add(-skew)):
		return refuse(reasonNotYetValid, "the receipt's iat is more than %v in the future: check the clocks", skew)
	}
	return nil
}
