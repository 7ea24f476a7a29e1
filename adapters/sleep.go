package adapters

import (
	"context"
	"time"

	"github.com/capsync/capsync/internal/pause"
)

// Sleep waits for d, and reports false if ctx ended first.
func Sleep(ctx context.Context, d time.Duration) bool { return pause.Sleep(ctx, d) }
