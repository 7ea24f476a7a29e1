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
	credentialHeader = regexp.MustCompile(`(?i)auth|cookie|(api|subscription)-?key|token|secret|organi[sz]ation|project`)
	keyHeader        = regexp.MustCompile(`(?i)^(authorization|(x-|x-goog-)?api-key)$`)
	responsePath     = regexp.MustCompile(`^/(?:v1/)?responses/([^/?]+)`)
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
		if ok && (!listed || len(after) < len(rest) || after == rest && hasKey(req, t.Endpoints[other]) && !hasKey(req, t.Endpoints[id])) {
			id, rest, listed = other, after, true
		}
	}
	return id, rest, listed
}

func hasKey(req *http.Request, endpoint Endpoint) bool {
	for name := range req.Header {
		if keyHeader.MatchString(name) && strings.TrimPrefix(req.Header.Get(name), "Bearer ") == endpoint.Key {
			return true
		}
	}
	return false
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
	names := slices.DeleteFunc(slices.Collect(maps.Keys(req.Header)), func(name string) bool { return !keyHeader.MatchString(name) })
	if t.KeyHeader != "" || len(names) == 0 {
		names = []string{cmp.Or(t.KeyHeader, "Authorization")}
	}
	sign := func(hop *http.Request, via []*http.Request) error {
		maps.DeleteFunc(hop.Header, func(name string, _ []string) bool {
			return credentialHeader.MatchString(name) || strings.EqualFold(name, t.KeyHeader)
		})
		if _, own := under(hop.URL, to.URL); to.Key != "" && (own || via == nil) {
			for _, name := range names {
				hop.Header.Set(name, to.Key)
				if t.KeyHeader == "" && strings.EqualFold(name, "Authorization") {
					hop.Header.Set(name, "Bearer "+to.Key)
				}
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
