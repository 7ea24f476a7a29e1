package api

import (
	"context"
	"embed"
	"net/http"
	"time"

	"github.com/capsync/capsync/client"
)

// pageTimeout is how long the loop may be busy before the page stops calling its figures live.
const pageTimeout = time.Second

//go:embed page
var pageFiles embed.FS

// pageRoutes maps each path to its file. The files hold no data, so they need no token.
func pageRoutes() map[string]string {
	routes := map[string]string{"/{$}": "page/index.html"}
	for _, name := range []string{"style.css", "icon.svg", "app.js", "charts.js", "dom.js", "pools.js", "render.js", "token.js", "view.js"} {
		routes["/page/"+name] = "page/" + name
	}
	return routes
}

func pageFile(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, pageFiles, name) }
}

// view feeds the page. It is filtered and cut down here, since the whole status
// of a large fleet is megabytes, and the page asks every second.
func (h *handlers) view(w http.ResponseWriter, r *http.Request) {
	query := parseViewQuery(r.URL.Query())
	ctx, cancel := context.WithTimeout(r.Context(), pageTimeout)
	defer cancel()
	status, err := h.daemon.Status(ctx, client.Query{Service: query.service, History: true})
	v := newView(status, query, time.Now())
	if query.service == "" && len(v.charted) > 0 { // an instance's id has named its service
		query.service = v.Pools[0].Service
		status, err = h.daemon.Status(ctx, client.Query{Service: query.service, History: true})
		v = newView(status, query, time.Now())
	}
	if len(v.charted) > 0 {
		v.Timeline, err = h.daemon.Timeline(ctx, v.Pools[0].Service, v.charted)
	}
	stuck := err != nil
	v.Version, v.Stuck = h.version, stuck
	if !stuck && query.service != "" && len(status.Instances) == 0 && len(v.Elsewhere) == 0 {
		whole, err := h.daemon.Status(r.Context(), client.Query{})
		if err != nil {
			fail(w, err)
			return
		}
		v.Missing = describeUnknownService(query.service, whole.Instances)
	}
	writeJSON(w, http.StatusOK, v)
}
