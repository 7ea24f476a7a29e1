package receipt_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"golang.org/x/time/rate"

	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/receipt"
)

func ExampleHandler() {
	limiter := rate.NewLimiter(10, 100)
	key, err := receipt.GenerateKey(receipt.EdDSA, "") // a service would use LoadKey
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.Handle("/headroom", receipt.Handler{Key: key, Subject: "api-1", Quotas: func() []guard.Quota {
		return []guard.Quota{{Name: "requests", Limit: float64(limiter.Burst()), Remaining: limiter.Tokens()}}
	}})

	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/headroom?nonce=c2f1", nil))

	keys, err := receipt.KeySet{}.With(key) // a verifier would use LoadKeySet or OpenKeyFile
	if err != nil {
		log.Fatal(err)
	}
	claims, err := keys.Verify(answer.Body.String(), receipt.Expect{Instance: guard.Key{ID: "api-1"}, Nonce: "c2f1"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(claims.Subject, claims.Quotas[0].HeadroomPct())

	_, err = keys.Verify(answer.Body.String(), receipt.Expect{Instance: guard.Key{ID: "api-1"}, Nonce: "9e07"})
	fmt.Println(err)
	// Output:
	// api-1 100
	// receipt_replayed: the receipt's nonce is not the one that was sent: it is replayed or cached
}
