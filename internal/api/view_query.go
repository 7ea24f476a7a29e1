package api

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/guard"
	"github.com/capsync/capsync/internal/text"
)

// viewQuery is the part of the status that the page's address asks for.
type viewQuery struct {
	// service is spelled as in the registry, and instance as the page shows it, with or without its node.
	service, instance string
	// words must all occur in what the page says of an instance.
	words     []string
	state     state
	attention bool
	// open names the services whose healthy instances are unfolded.
	open []string
	rows int
}

func parseViewQuery(params url.Values) viewQuery {
	rows, _ := strconv.Atoi(params.Get("rows")) // what is not a number gets the fewest
	return viewQuery{
		service: params.Get("service"), instance: params.Get("instance"), words: strings.Fields(strings.ToLower(params.Get("filter"))),
		state: state(params.Get("state")), attention: params.Has("attention"), open: params["open"], rows: min(max(rows, fewestRows), mostRows),
	}
}

// narrows reports whether the query picks out instances, which are then listed however healthy they are.
func (q viewQuery) narrows() bool {
	return q.instance != "" || len(q.words) > 0 || q.state != "" || q.attention
}

// covers reports whether an instance is in scope.
func (q viewQuery) covers(key guard.Key) bool {
	return q.instance == "" || q.instance == shownName(key) || q.instance == text.Clean(key.ID)
}

// exactness counts the query's words that are the whole name of an instance, or of its service.
func (q viewQuery) exactness(in *client.Instance) (n int) {
	for _, word := range q.words {
		if strings.EqualFold(word, in.ResourceID) || strings.EqualFold(word, in.Key().String()) || strings.EqualFold(word, in.Service) {
			n++
		}
	}
	return n
}

// finds reports whether each of the query's words is in a text that searchable made.
func (q viewQuery) finds(text string) bool {
	return !slices.ContainsFunc(q.words, func(word string) bool { return !strings.Contains(text, word) })
}

func searchable(fields ...string) string { return strings.ToLower(strings.Join(fields, " ")) }
