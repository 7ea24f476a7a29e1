// Package compat holds today's code to the releases: what their manuals show,
// and what they stored.
package compat
