package api

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/capsync/capsync/client"
	"github.com/capsync/capsync/internal/daemon"
)

func (h *handlers) status(w http.ResponseWriter, r *http.Request) {
	params := r.URL.Query()
	query := client.Query{Service: params.Get("service")}
	if params.Has("history") {
		var err error
		if query.History, err = strconv.ParseBool(params.Get("history")); err != nil {
			fail(w, fmt.Errorf("%w: history is %.20q: it must be 1 or 0", daemon.ErrBadRequest, params.Get("history")))
			return
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), loopTimeout)
	defer cancel()
	status, err := h.daemon.Status(ctx, query)
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	abortOn(writeStatus(w, status))
}

func (h *handlers) summary(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, h.daemon.Summary())
}

// writeStatus encodes an instance at a time, each on its own line: encoding/json
// would hold the whole answer in memory, and keep that buffer afterwards.
func writeStatus(w io.Writer, status client.Status) error {
	const opening = `{"instances":[`
	instances := status.Instances
	status.Instances = []client.Instance{}
	if status.Registries == nil {
		status.Registries = []client.Registry{}
	}
	var frame bytes.Buffer
	if err := newEncoder(&frame).Encode(status); err != nil {
		return err
	}
	// A bufio.Writer keeps its first error, for Encode or Flush to return.
	out := bufio.NewWriterSize(w, 32<<10)
	_, _ = out.Write(frame.Next(len(opening)))
	encoder := newEncoder(out)
	for i := range instances {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		if err := encoder.Encode(&instances[i]); err != nil {
			return err
		}
	}
	_, _ = out.Write(frame.Bytes())
	return out.Flush()
}
