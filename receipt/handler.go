package receipt

import (
	"io"
	"net/http"

	"github.com/capsync/capsync/guard"
)

// maxNonceLength keeps a caller from having the key sign a long text of its choice.
const maxNonceLength = 128

// Handler answers GET ?nonce=N with a receipt. Mount it outside the rate
// limiter, so that it spends no quota and still answers when none is left.
type Handler struct {
	Key *Key
	// Subject is the id under which the instance is registered, or node/id.
	Subject string
	// Tier is optional.
	Tier string
	// Quotas reads the limiter, concurrently. A remainder below zero counts as zero.
	Quotas func() []guard.Quota
}

func (h Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	nonce := r.URL.Query().Get("nonce")
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "a receipt is fetched with GET", http.StatusMethodNotAllowed)
		return
	case nonce == "" || len(nonce) > maxNonceLength || !isLabel(nonce):
		http.Error(w, "the query needs a nonce of 1 to 128 printable bytes", http.StatusBadRequest)
		return
	case h.Key == nil || h.Quotas == nil:
		http.Error(w, "receipt.Handler needs a Key and a Quotas function", http.StatusInternalServerError)
		return
	}
	claims := Claims{Subject: h.Subject, Nonce: nonce, Tier: h.Tier}
	for _, q := range h.Quotas() {
		q.Remaining = max(q.Remaining, 0) // a token bucket runs into debt while callers wait
		claims.Quotas = append(claims.Quotas, q)
	}
	token, err := h.Key.Sign(claims)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/"+Type)
	_, _ = io.WriteString(w, token) // the caller has gone
}
