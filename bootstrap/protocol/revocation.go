package protocol

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These need an operator's certificate.
const (
	// RouteRevokeUser takes a UserRequest, and answers with Credentials.
	RouteRevokeUser = "/v1/operator/revoke-user"
	// RouteEnforcement answers with an Enforcement.
	RouteEnforcement = "/v1/operator/enforcement"
)

// A certificate says in its groups when and by whom it was issued, since an authorizer sees nothing else of it.
// Only a holder of the CA key can add one.
const (
	// SerialPrefix is followed by a number of the rendezvous, which only rises.
	SerialPrefix = "kiln:serial:"
	// IssuerPrefix is followed by the operator who made a kubeconfig.
	IssuerPrefix = "kiln:by:"
	// OperatorPrefix and an operator's name are the user of that operator's own kubeconfigs.
	OperatorPrefix = "kiln:"
)

// SerialGroup has a fixed width, so that groups compare as their numbers do.
func SerialGroup(serial uint64) string { return fmt.Sprintf("%s%020d", SerialPrefix, serial) }

// SerialGroups is empty for zero.
func SerialGroups(serial uint64) []string {
	if serial == 0 {
		return nil
	}
	return []string{SerialGroup(serial)}
}

// SerialOf reads the groups of a certificate or a bootstrap token. It is zero if they have none.
func SerialOf(groups []string) uint64 {
	for _, group := range groups {
		if text, ok := strings.CutPrefix(strings.TrimPrefix(group, "system:bootstrappers:"), SerialPrefix); ok {
			serial, _ := strconv.ParseUint(text, 10, 64)
			return serial
		}
	}
	return 0
}

// RevocationKind says what a Revocation's Name is.
type RevocationKind string

// The kinds.
const (
	// RevokedNode is for the certificates of a node's kubelet and kiln-boot, unless they have at least Serial.
	RevokedNode RevocationKind = "node"
	// RevokedUser is for the kubeconfigs that Kiln made for a user before Serial.
	RevokedUser RevocationKind = "user"
	// RevokedOperator is for every kubeconfig that an operator has made.
	RevokedOperator RevocationKind = "operator"
	// RevokedCertificate is for one certificate, by its SHA-256 in hex.
	RevokedCertificate RevocationKind = "certificate"
)

// Revocation has the API servers refuse some certificates.
type Revocation struct {
	Kind   RevocationKind `json:"kind"`
	Name   string         `json:"name"`
	Serial uint64         `json:"serial,omitempty"`
	At     time.Time      `json:"at"`
	// Later means that it waits for At. Without it, no clock matters.
	Later bool `json:"later,omitempty"`
	// Quiet means that the holder is known to be gone, and has no connection to close.
	Quiet bool `json:"quiet,omitempty"`
	// Until is when all that it refuses has expired.
	Until time.Time `json:"until"`
}

// InForce is false for one that waits.
func (r Revocation) InForce(now time.Time) bool { return !r.Later || !now.Before(r.At) }

func byHolder(a, b Revocation) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// stricter joins two revocations of one holder.
func stricter(a, b Revocation) Revocation {
	until := slices.MaxFunc([]time.Time{a.Until, b.Until}, time.Time.Compare)
	switch {
	case a.Serial != b.Serial:
		if b.Serial > a.Serial {
			a = b
		}
	case a.Later:
		if !b.Later || b.At.Before(a.At) {
			a = b
		}
	case !b.Later && b.At.After(a.At):
		a = b
	}
	a.Until = until
	return a
}

// Revocations go to the control planes. No method alters its receiver's slices.
type Revocations struct {
	// Revision rises with each change.
	Revision uint64 `json:"revision"`
	// List has one for each holder, in order.
	List []Revocation `json:"list,omitempty"`
	// Spared are revoked names, in order, whose new node has no serial yet, because an older image was involved.
	Spared []string `json:"spared,omitempty"`
	// Partial means that a control plane's image is too old to refuse anything.
	Partial bool `json:"partial,omitempty"`
}

// With adds revocations and drops those that have ended. Nothing else ever takes one
// away, so a rendezvous that is restored from an old backup undoes none.
func (r Revocations) With(now time.Time, more ...Revocation) Revocations {
	all := slices.Concat(r.List, more)
	slices.SortStableFunc(all, byHolder)
	r.List = nil
	for _, x := range all {
		switch last := len(r.List) - 1; {
		case !now.Before(x.Until):
		case last >= 0 && byHolder(r.List[last], x) == 0:
			r.List[last] = stricter(r.List[last], x)
		default:
			r.List = append(r.List, x)
		}
	}
	return r
}

// Merge joins both lists, and takes the rest from the newer.
func (r Revocations) Merge(now time.Time, other Revocations) Revocations {
	if other.Revision > r.Revision {
		r, other = other, r
	}
	return r.With(now, other.List...)
}

// Find returns a zero Revocation for a holder that has none.
func (r Revocations) Find(kind RevocationKind, name string) Revocation {
	if i, ok := slices.BinarySearchFunc(r.List, Revocation{Kind: kind, Name: name}, byHolder); ok {
		return r.List[i]
	}
	return Revocation{}
}

// Spares reports whether a revocation is set aside.
func (r Revocations) Spares(x Revocation) bool {
	_, found := slices.BinarySearch(r.Spared, x.Name)
	return found && x.Kind == RevokedNode
}

// RevocationReport is a node's part in revocations.
type RevocationReport struct {
	// Enforced is the Revision that a control plane's API server has been seen to enforce.
	Enforced uint64 `json:"enforced,omitempty"`
	// Serial is the least that the node's own certificates carry.
	Serial uint64 `json:"serial,omitempty"`
}

// Enforcement names the control planes by whether they refuse all that is revoked.
type Enforcement struct {
	Done []string `json:"done,omitempty"`
	// Pending are live, and have yet to say so.
	Pending []string `json:"pending,omitempty"`
	// Away are silent, or their API server is not ready.
	Away []string `json:"away,omitempty"`
	// Old run an image that refuses nothing.
	Old []string `json:"old,omitempty"`
	// Revoked have an API server that no longer hears from the rendezvous, until they are removed.
	Revoked []string `json:"revoked,omitempty"`
}

// UserRequest names the user whose kubeconfigs are to end.
type UserRequest struct {
	User string `json:"user"`
	// Forgotten allows a user of whom the rendezvous has no record.
	Forgotten bool `json:"forgotten,omitempty"`
}
