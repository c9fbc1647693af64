// Package revocation has a control plane's API server refuse revoked certificates.
//
// The API server decides by itself, from CEL expressions in a file that it reloads. Its
// webhook is called only for what they match, and says no more than why it is refused.
package revocation

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/node/cluster/join"
	"github.com/kiln/kiln/bootstrap/node/kubeadm"
	"github.com/kiln/kiln/bootstrap/protocol"
)

// In each, LIST stands for the entries of a literal. An error in one would refuse every request.
const (
	serialTest = `g.startsWith('` + protocol.SerialPrefix + `')`
	// ownRule is for users that only Kiln names, whose certificates may have no serial. The controller
	// manager would renew a kubelet's without one, so it is kept from approving that, and Kiln signs.
	// A node's two users share an entry, since the API server's time to reload grows with their number.
	ownRule = `[{LIST}[?request.user.replace('` + join.ReaderPrefix + `', '` + join.KubeletPrefix + `', 1)].orValue('')].exists(least, least != ''` +
		` && (!request.groups.exists(g, ` + serialTest + ` && g >= least)` +
		` || has(request.resourceAttributes) && request.resourceAttributes.subresource == 'selfnodeclient'))`
	// personRule leaves alone a user of the same name who signs in another way.
	personRule = `[{LIST}[?request.user].orValue('')].exists(least, request.groups.exists(g, ` + serialTest + ` && g < least))`
	groupRule  = `request.groups.exists(g, g in [LIST])`
	idRule     = `request.extra.exists(key, key == 'authentication.kubernetes.io/credential-id' && request.extra[key].exists(id, id in [LIST]))`

	// maxLiteral keeps an expression within CEL's 100,000 characters.
	maxLiteral = 90_000
)

// rules are the expressions for some revocations at one moment.
type rules struct {
	expressions []string
	// probe is a group that only these refuse, to tell when the API server has them.
	probe string
	// latest is the last revocation whose holder may have connections open.
	latest time.Time
}

func compile(list protocol.Revocations, now time.Time) (r rules) {
	own, persons := map[string]uint64{}, map[string]uint64{}
	var groups, ids []string
	for _, x := range list.List {
		if !x.InForce(now) || list.Spares(x) {
			continue
		}
		if !x.Quiet && x.At.After(r.latest) {
			r.latest = x.At
		}
		switch {
		case x.Kind == protocol.RevokedNode:
			own[join.KubeletPrefix+x.Name] = x.Serial
		case x.Kind == protocol.RevokedOperator:
			own[protocol.OperatorPrefix+x.Name] = math.MaxUint64
			groups = append(groups, strconv.Quote(protocol.IssuerPrefix+x.Name))
		case x.Kind == protocol.RevokedCertificate:
			ids = append(ids, strconv.Quote("X509SHA256="+x.Name))
		case x.Kind != protocol.RevokedUser:
		case strings.HasPrefix(x.Name, protocol.OperatorPrefix):
			own[x.Name] = max(own[x.Name], x.Serial)
		default:
			persons[x.Name] = x.Serial
		}
	}
	r.add(ownRule, serials(own))
	r.add(personRule, serials(persons))
	r.add(idRule, ids)
	if r.expressions != nil {
		r.probe = fmt.Sprintf("kiln:probe:%.12x", sha256.Sum256(fmt.Append(nil, r.expressions, groups)))
		r.add(groupRule, append(groups, strconv.Quote(r.probe)))
	}
	return r
}

func serials(least map[string]uint64) (entries []string) {
	for _, user := range slices.Sorted(maps.Keys(least)) {
		entries = append(entries, strconv.Quote(user)+":"+strconv.Quote(protocol.SerialGroup(least[user])))
	}
	return entries
}

func (r *rules) add(rule string, entries []string) {
	for len(entries) > 0 {
		count := 0
		for size := 0; count < len(entries) && size < maxLiteral; count++ {
			size += len(entries[count]) + 1
		}
		r.expressions = append(r.expressions, strings.ReplaceAll(rule, "LIST", strings.Join(entries[:count], ",")))
		entries = entries[count:]
	}
}

// Configuration returns the AuthorizationConfiguration base, with authorizers before its own that refuse what is revoked.
func Configuration(base []byte, list protocol.Revocations, kubeconfig string, now time.Time) ([]byte, error) {
	config, err := kube.FromYAML[struct {
		kube.TypeMeta
		Authorizers []json.RawMessage `json:"authorizers"`
	}](base, "AuthorizationConfiguration")
	if err != nil {
		return nil, fmt.Errorf("reading the API server's authorizers: %w", err)
	}
	for i, expression := range compile(list, now).expressions {
		text, err := json.Marshal(kubeadm.Refuser(fmt.Sprint("kiln-revoked-", i), kubeconfig, expression))
		if err != nil {
			return nil, err
		}
		config.Authorizers = slices.Insert(config.Authorizers, i, text)
	}
	return json.MarshalIndent(config, "", " ")
}
