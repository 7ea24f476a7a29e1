package guard

// Instance is one member of a pool, as its registry and the config describe it.
type Instance struct {
	Key
	Address string
	// URL is where callers send, if the instance has one of its own.
	URL  string
	Live bool
	// Policy is nil for an instance that the config does not cover.
	Policy *Policy
	// Owned instances are decided here. The others count as their Record says.
	Owned bool
	// Observe marks an owned instance whose records are not published.
	Observe bool
	// Tier applies unless a verified receipt names one. Empty means standard.
	Tier     string
	Priority int
	// Weight is the one that its owner has registered. It matters only where those of a pool differ.
	Weight float64
	// SharedQuota is the same for instances that draw on one quota, else empty.
	SharedQuota string
	// CopyOf is the same for all the registrations of one instance, if it has several. They count once.
	CopyOf Key
	// Record is what the registry shows now, if anything.
	Record *Record
	// Orphaned is true when the daemon that wrote Record is dead or hung. Nothing
	// keeps that record true, so no other instance leaves on the strength of it.
	Orphaned bool
}
