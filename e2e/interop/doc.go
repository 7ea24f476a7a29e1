// Package interop tests the built daemon behind rate limiters that others
// wrote. `make test-interop` installs them and runs it, with the interop tag.
package interop
