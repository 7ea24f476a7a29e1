package client

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const maxRedirects = 10

var (
	credentialHeader = regexp.MustCompile(`(?i)auth|cookie|api-?key|key$|token|secret|organi[sz]ation|project`)
	notCredential    = regexp.MustCompile(`(?i)(idempotency|websocket)-key$`)
	queryValue       = regexp.MustCompile(`=[^&]+`)
	keyHeader        = regexp.MustCompile(`(?i)^(x-|x-goog-)?api-key$`)
	responsePath     = regexp.MustCompile(`^[^?]*/responses/([^/?]+)`)
)

// Endpoint is a base URL, and the key that is for it alone.
type Endpoint struct {
	URL, Key string
}

// under gives what follows base in u, if u is base or lies below it.
func under(u *url.URL, base string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(u.String(), strings.TrimRight(base, "/"))
	return rest, ok && (rest == "" || rest[0] == '/' || rest[0] == '?')
}

// home finds the endpoint that req is addressed to: the one with the longest URL, and of those the one whose key it has.
// The id is empty for BaseURL.
func (t *Transport) home(req *http.Request) (id, rest string, listed bool) {
	rest, listed = under(req.URL, BaseURL)
	for _, other := range slices.Sorted(maps.Keys(t.Endpoints)) {
		after, ok := under(req.URL, t.Endpoints[other].URL)
		if ok && (!listed || len(after) < len(rest) || after == rest && hasKey(req.Header, t.Endpoints[other].Key) && !hasKey(req.Header, t.Endpoints[id].Key)) {
			id, rest, listed = other, after, true
		}
	}
	return id, rest, listed
}

func hasKey(header http.Header, key string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(header)), func(name string) bool { return keyIn(header.Get(name)) == key })
}

// keyIn gives the last word of a header's value, such as "Bearer key".
func keyIn(value string) string { return value[strings.LastIndex(value, " ")+1:] }

// isKey says whether text is the key of any endpoint.
func (t *Transport) isKey(text string) bool {
	return text != "" && slices.ContainsFunc(slices.Collect(maps.Values(t.Endpoints)), func(e Endpoint) bool { return e.Key == text })
}

// schemes gives the headers that a request has used for a key, each with what precedes that. A listed key may be in any.
func (t *Transport) schemes(header http.Header) map[string]string {
	if t.KeyHeader != "" {
		return map[string]string{t.KeyHeader: ""}
	}
	schemes := map[string]string{}
	for name := range header {
		switch value := header.Get(name); {
		case credentialHeader.MatchString(name) && t.isKey(keyIn(value)):
			schemes[name] = strings.TrimSuffix(value, keyIn(value))
		case strings.EqualFold(name, "Authorization"):
			schemes[name] = "Bearer "
		case keyHeader.MatchString(name):
			schemes[name] = ""
		}
	}
	if len(schemes) == 0 {
		schemes["Authorization"] = "Bearer "
	}
	return schemes
}

// tiedTo names the endpoint that holds what a request refers to, if it refers to anything.
func (t *Transport) tiedTo(home, rest string, body object) string {
	if len(t.Endpoints) == 0 {
		return ""
	}
	response, _ := body["previous_response_id"].(string)
	if match := responsePath.FindStringSubmatch(rest); match != nil {
		response = match[1]
	}
	maker := t.makers.get(response)
	// Vercel's SDK sends earlier answers by reference. For those of another process, the session is a better guess than home.
	items, _ := body["input"].([]any)
	for _, item := range items {
		if id, _ := field(item, "id").(string); field(item, "type") == "item_reference" || field(item, "type") == "reasoning" {
			maker = cmp.Or(maker, t.makers.get(id))
		}
	}
	if maker == "" && (response != "" || refersToStored(body)) {
		return home
	}
	return maker
}

// send sends req to an endpoint, with that one's key and no other credential.
// It follows redirects itself, since the caller's client would put the SDK's key on them.
func (t *Transport) send(req *http.Request, to Endpoint, rest string) (*http.Response, error) {
	out := req.Clone(req.Context())
	var err error
	if out.URL, err = url.Parse(strings.TrimRight(to.URL, "/") + rest); err != nil {
		return nil, err
	}
	out.Host, out.RequestURI = "", ""
	out.URL.RawQuery = queryValue.ReplaceAllStringFunc(out.URL.RawQuery, func(value string) string {
		if text, _ := url.PathUnescape(value[1:]); t.isKey(text) {
			return "=" + url.QueryEscape(to.Key)
		}
		return value
	})
	sign := func(hop *http.Request, via []*http.Request) error {
		maps.DeleteFunc(hop.Header, func(name string, _ []string) bool {
			// On a redirect, net/http puts the last URL in Referer, with its query.
			return credentialHeader.MatchString(name) && !notCredential.MatchString(name) || strings.EqualFold(name, t.KeyHeader) || via != nil && name == "Referer"
		})
		if _, own := under(hop.URL, to.URL); to.Key != "" && (own || via == nil) {
			for name, scheme := range t.schemes(req.Header) {
				hop.Header.Set(name, scheme+to.Key)
			}
		}
		if len(via) >= maxRedirects {
			return errors.New("too many redirects")
		}
		return nil
	}
	_ = sign(out, nil) // only a redirect can fail
	resp, err := (&http.Client{Transport: t.Base, CheckRedirect: sign}).Do(out)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller's client adds the method and URL again
	}
	return resp, nil
}
