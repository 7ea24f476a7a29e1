package adapters

import "errors"

// ErrMembersRemain is why Cleanup left things as they are.
var ErrMembersRemain = errors.New("another capsync daemon still guards this registry")
