package granting

import (
	"encoding/base64"
	"reflect"
	"testing"

	"github.com/capsync/capsync/guard"
)

func TestOnlyASoundTicketIsRead(t *testing.T) {
	id := func(ticket string) string { return "r-1." + base64.RawURLEncoding.EncodeToString([]byte(ticket)) }
	want := Ticket{Service: "api", Node: "n", ID: "a", Amount: guard.Amounts{"tokens": 5}, AtMS: 1000, ForMS: 2000}
	if got, ok := TicketOf(id(`{"s":"api","n":"n","i":"a","a":{"tokens":5},"t":1000,"f":2000}`)); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v, want %+v", got, ok, want)
	}
	for name, bad := range map[string]string{
		"none":              "r-1",
		"no base64":         "r-1.*",
		"no JSON":           id("{"),
		"no service":        id(`{"f":1}`),
		"a negative amount": id(`{"s":"api","a":{"tokens":-1},"f":1}`),
		"a huge amount":     id(`{"s":"api","a":{"tokens":1e300},"f":1}`),
		"no duration":       id(`{"s":"api"}`),
		"too long":          id(`{"s":"api","f":1000000000000}`),
	} {
		if got, ok := TicketOf(bad); ok {
			t.Errorf("%s is read as %+v", name, got)
		}
	}
}
