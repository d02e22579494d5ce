package link

// Addresses tells where nodes reach the cluster's servers now. changed, which may be
// nil, is closed when that may no longer be so.
type Addresses func() (all []string, changed <-chan struct{})

// Fixed returns the addresses of a server that is alone.
func Fixed(all ...string) Addresses {
	return func() ([]string, <-chan struct{}) { return all, nil }
}

// Now returns the present ones. A nil Addresses has none.
func (a Addresses) Now() []string {
	if a == nil {
		return nil
	}
	all, _ := a()
	return all
}
