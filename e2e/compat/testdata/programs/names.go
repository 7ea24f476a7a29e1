// Command names uses each Go name that the release's manual and examples show. It only has to compile.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/receipt"
)

func main() {
	capsync, _ := client.New(client.Config{Address: "127.0.0.1:9585", Token: "t"})
	fmt.Println(transport(capsync), client.BaseURL+"/", route(context.Background(), capsync), receipts())
}

func transport(capsync *client.Client) http.RoundTripper {
	return &client.Transport{
		Client:       capsync,
		Endpoints:    map[string]client.Endpoint{"a": {URL: "http://127.0.0.1:1/v1", Key: "k"}},
		FailWhenDown: true,
		Need: func(*http.Request) client.RouteRequest {
			return client.RouteRequest{Service: "llm", Task: guard.Task{Need: guard.Amounts{"tokens": 1.5}}, Wait: "20s"}
		},
	}
}

func route(ctx context.Context, capsync *client.Client) error {
	var answer client.RouteAnswer
	answer, err := capsync.Route(ctx, client.RouteRequest{Service: "api", Task: guard.Task{MaxTier: string("free"), Split: true}})
	if _, none := errors.AsType[*client.NoRoomError](err); none {
		return err
	}
	for _, g := range answer.Grants {
		fmt.Println(g.Amount["requests"]+0.5, g.Address+g.ResourceID, time.Until(answer.ExpiresAt))
	}
	var directive guard.Directive = answer.Directive
	var perS *float64 = directive.MaxPerS
	switch action := guard.Action(directive.Action); action {
	case guard.ActionProceed, guard.ActionUseBackup, guard.ActionDefer, guard.ActionThrottle, guard.ActionVerify, guard.ActionHalt:
		fmt.Println(time.Until(directive.Until), perS)
	}
	err = capsync.Release(ctx, answer.Reservation)
	if failure, ok := errors.AsType[*client.Failure](err); ok && failure.StatusCode == http.StatusNotFound {
		return nil
	}
	return err
}

func receipts() error {
	key, _ := receipt.GenerateKey(receipt.EdDSA, "")
	key, _ = receipt.LoadKey("key.json")
	http.Handle("/headroom", receipt.Handler{Key: key, Subject: "api-1", Quotas: func() []guard.Quota {
		return []guard.Quota{{Name: "requests", Limit: 100, Remaining: 0.5}}
	}})
	keys, _ := receipt.KeySet{}.With(key)
	keys, _ = receipt.LoadKeySet("keys.json")
	if _, err := receipt.OpenKeyFile("keys.json"); err != nil {
		return err
	}
	claims, err := keys.Verify("", receipt.Expect{Instance: guard.Key{ID: "api-1"}, Nonce: "n"})
	fmt.Println(claims.Subject, claims.Quotas[0].HeadroomPct())
	return err
}
