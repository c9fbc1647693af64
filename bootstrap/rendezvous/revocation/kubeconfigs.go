package revocation

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/bootstrap/rendezvous/rollout"
)

const (
	kubeconfigRecord = "kubeconfig-1/"
	// Beyond maxKubeconfigs, the one that expires first is no longer listed. It can still be revoked.
	maxKubeconfigs = 5000
)

// Issue records a kubeconfig. Without a user it is the operator's own.
func (r *Registry) Issue(now time.Time, by string, p protocol.Person, life time.Duration) (protocol.Kubeconfig, error) {
	if p.User == "" && p.Access == "" && p.Groups == nil {
		p = protocol.Person{User: protocol.OperatorPrefix + by, Access: protocol.AccessAdmin}
	} else if err := p.Check(); err != nil {
		return protocol.Kubeconfig{}, err
	} else if names := r.Enforcement().Old; names != nil {
		return protocol.Kubeconfig{}, protocol.Refusef("the image of %s is too old to limit or revoke a person's kubeconfig; run kiln upgrade first", strings.Join(names, ", "))
	}
	if len(r.kubeconfigs) >= maxKubeconfigs {
		r.forget(slices.MinFunc(slices.Collect(maps.Values(r.kubeconfigs)), func(a, b protocol.Kubeconfig) int { return a.Expires.Compare(b.Expires) }))
	}
	p.Groups = slices.Compact(slices.Sorted(slices.Values(p.Groups)))
	k := protocol.Kubeconfig{Person: p, Serial: r.core.NextNumber(), By: by, Issued: now, Expires: now.Add(life)}
	r.kubeconfigs[id(k)] = k
	r.core.Journal.Put(kubeconfigRecord+id(k), k)
	return k, nil
}

func id(k protocol.Kubeconfig) string { return strconv.FormatUint(k.Serial, 10) }

func (r *Registry) forget(k protocol.Kubeconfig) {
	delete(r.kubeconfigs, id(k))
	r.core.Journal.Put(kubeconfigRecord+id(k), nil)
}

func (r *Registry) expireKubeconfigs(now time.Time) {
	room := rollout.PerTick / 2
	for _, k := range r.kubeconfigs {
		if !now.Before(k.Expires) && room > 0 {
			r.forget(k)
			room--
		}
	}
}

// Kubeconfigs lists those that have not expired, oldest first.
func (r *Registry) Kubeconfigs(now time.Time) []protocol.Kubeconfig {
	all, list := []protocol.Kubeconfig{}, r.current()
	for _, k := range r.kubeconfigs {
		issuer := list.Find(protocol.RevokedOperator, k.By)
		k.Revoked = k.Serial < list.Find(protocol.RevokedUser, k.User).Serial || issuer.Name != "" && issuer.InForce(now)
		if now.Before(k.Expires) {
			all = append(all, k)
		}
	}
	slices.SortFunc(all, func(a, b protocol.Kubeconfig) int { return cmp.Compare(a.Serial, b.Serial) })
	return all
}

// User revokes the kubeconfigs that a user has now, whether or not they are on record. Later ones work.
func (r *Registry) User(now time.Time, request protocol.UserRequest) error {
	if err := request.Check(); err != nil {
		return err
	}
	theirs := func(k protocol.Kubeconfig) bool { return k.User == request.User }
	if !request.Forgotten && !slices.ContainsFunc(r.Kubeconfigs(now), theirs) {
		return protocol.Invalidf("no kubeconfig of %q is on record; kiln credential list shows those that are. "+
			"For one that a restore has forgotten or an older Kiln made, add --forgotten", request.User)
	}
	r.fresh = append(r.fresh, protocol.Revocation{Kind: protocol.RevokedUser, Name: request.User, Serial: r.core.NextNumber(), Until: now.Add(protocol.MaxAccess + slack)})
	r.Advance(now)
	return nil
}

// Operators revokes, at the next Advance, the kubeconfigs of the operators whose own certificates have an end.
func (r *Registry) Operators(now time.Time) {
	for _, e := range r.admission.Credentials.List().Expiries {
		if e.Operator != "" {
			r.fresh = append(r.fresh, protocol.Revocation{
				Kind: protocol.RevokedOperator, Name: e.Operator, At: e.At, Later: now.Before(e.At), Until: e.At.Add(protocol.MaxAccess + slack),
			})
		}
	}
}
