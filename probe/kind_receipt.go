package probe

import (
	"cmp"
	"encoding/base64"
	"errors"
	"slices"
	"strings"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/receipt"
)

// receiptKind reads a receipt that the instance signed over the probe's nonce.
type receiptKind struct{ keys *receipt.KeyFile }

func newReceiptKind(v *validation, c Config) kind {
	if c.JWKSFile == "" {
		v.check(false, top, "", "a receipt probe needs jwks_file, which `capsync receipt keygen` writes")
		return nil
	}
	keys, err := receipt.OpenKeyFile(c.JWKSFile)
	v.check(err == nil, top, "jwks_file", "is not usable: %v", err)
	return receiptKind{keys: keys}
}

func (k receiptKind) read(a *answer) (guard.Reading, *failure) {
	body, fault := a.document()
	if fault != nil {
		return guard.Reading{}, fault
	}
	token := string(body)
	claims, err := k.keys.Verify(token, receipt.Expect{Instance: a.instance, Nonce: a.nonce, At: a.at})
	if refused, ok := errors.AsType[*receipt.Error](err); ok {
		return guard.Reading{}, &failure{refused.Reason, refused.Detail}
	}
	if a.secrets.inReceipt(token, claims) {
		return guard.Reading{}, &failure{reasonSecretInResponse, "the receipt repeats part of the probe's headers, query or body, so it cannot be published"}
	}
	a.notes.sawDialect("signed receipt")
	for i := range claims.Quotas {
		q := &claims.Quotas[i]
		if isPlaceholder(q.Remaining, known(q.Limit)) {
			return guard.Reading{}, placeholderFailure()
		}
		unit, _ := describe(slug(q.Name))
		q.Unit = cmp.Or(guard.Unit(q.Unit), unit)
	}
	return guard.Reading{Quotas: claims.Quotas, Tier: claims.Tier, Receipt: token}, nil
}

// inReceipt looks through a whole verified receipt, since the record carries all of it. What
// the record shows anyway is no secret, even if the request holds it too.
func (s secrets) inReceipt(token string, claims receipt.Claims) bool {
	if len(s) == 0 {
		return false
	}
	public := squash(claims.Subject + claims.Nonce + receipt.Type)
	private := slices.DeleteFunc(slices.Clone(s), func(secret string) bool { return strings.Contains(public, secret) })
	return slices.ContainsFunc(strings.Split(token, ".")[:2], func(part string) bool {
		text, _ := base64.RawURLEncoding.DecodeString(part) // it was decoded to be verified
		return private.in(string(text))
	})
}
