package change

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/manifests"
)

// Key is one whose value differs between two manifests.
type Key struct {
	protocol.ChangedKey
	// PerNode means that it concerns only the machines that take their settings from its place.
	PerNode bool
	// Access means that it may change who can reach a machine, or log in.
	Access bool
}

// Keys compares two manifests, but for their images, of which the rendezvous keeps only ImageDigests.
func Keys(old, next manifests.Manifest) []Key {
	var keys []Key
	for name, objects := range next.Objects {
		if was, ok := old.Objects[name]; ok && digest(was) != digest(objects) {
			keys = append(keys, newKey("cluster", "addons", name))
		}
	}
	bare := func(m manifests.Manifest) json.RawMessage {
		m.Image, m.Objects = manifests.Image{Kubernetes: m.Image.Kubernetes}, nil
		m.Cluster, m.Secrets = byValue(m.Cluster, m.Secrets), nil
		return encode(m)
	}
	compare(nil, bare(old), bare(next), func(path []string) {
		keys = append(keys, newKey(path...))
	})
	if renewedCertificates(old, next) {
		keys = append(keys, Key{ChangedKey: protocol.ChangedKey{Key: "cluster.apiServer.certificates", Effect: string(Live), Detail: "at once, the API servers read the new files"}})
	}
	slices.SortFunc(keys, func(a, b Key) int { return strings.Compare(a.Key, b.Key) })
	return slices.Compact(keys)
}

func renewedCertificates(old, next manifests.Manifest) bool {
	was, is := old.Cluster.APIServer.Certificates, next.Cluster.APIServer.Certificates
	return sameNames(was, is) && !slices.EqualFunc(was, is, func(a, b manifests.NamedCertificate) bool {
		return bytes.Equal(old.Secrets.Of(a.Certificate), next.Secrets.Of(b.Certificate))
	})
}

func sameNames(a, b []manifests.NamedCertificate) bool {
	return slices.EqualFunc(a, b, func(a, b manifests.NamedCertificate) bool { return slices.Equal(a.Names, b.Names) })
}

func newKey(path ...string) Key {
	r, found := ruleFor(path)
	if !found {
		r = rule{effect: Refused, why: "this rendezvous does not know what it does"}
	}
	if n := len(path); n > 1 && path[n-1] == "env" && (path[n-2] == "password" || r.key == "cluster.apiServer.files" || r.key == "cluster.backup") {
		path = path[:n-1] // Where byValue put a secret's digest.
	}
	return Key{
		ChangedKey: protocol.ChangedKey{Key: strings.Join(path, "."), Effect: string(r.effect), Detail: r.detail()},
		PerNode:    strings.HasPrefix(r.key, "node."),
		Access:     slices.Contains([]string{"node.sshKeys", "node.userData", "node.firewall", "cluster.metadataService"}, r.key),
	}
}

// Refusal says why a member cannot go from one machine's settings to another's, or nothing.
func Refusal(old, next manifests.Settings) (key Key, refused bool) {
	compare([]string{"cluster", "node"}, encode(old), encode(next), func(path []string) {
		if k := newKey(path...); k.Effect == string(Refused) && !refused {
			k.Key = strings.TrimPrefix(k.Key, "cluster.node.")
			key, refused = k, true
		}
	})
	return key, refused
}

// compare calls differs with the path of each value that does. Lists are compared whole.
func compare(path []string, a, b json.RawMessage, differs func([]string)) {
	if bytes.Equal(a, b) {
		return
	}
	// Inside another program's configuration, null and {} say something.
	r, found := ruleFor(path)
	if inside := found && len(path) > 0 && path[len(path)-1] != r.path()[len(r.path())-1]; !inside && empty(a) && empty(b) {
		return
	}
	x, y := members(a), members(b)
	if len(x)+len(y) == 0 || x == nil && !empty(a) || y == nil && !empty(b) {
		differs(path)
		return
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(x)), maps.Keys(y))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		compare(append(slices.Clip(path), name), x[name], y[name], differs)
	}
}

// members is nil for what is not an object.
func members(raw json.RawMessage) manifests.Object {
	var o manifests.Object
	if json.Unmarshal(raw, &o) != nil {
		return nil
	}
	return o
}

func empty(raw json.RawMessage) bool {
	return slices.Contains([]string{"", "null", "{}", "[]"}, string(raw))
}

// encode is for the manifest's types, which hold only valid JSON.
func encode[T any](v T) json.RawMessage {
	raw, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return raw
}

func digest[T any](v T) string { return fmt.Sprintf("%.10x", sha256.Sum256(encode(v))) }

// ImageDigests has one for each key of the image section.
func ImageDigests(image manifests.Image) map[string]string {
	digests := map[string]string{}
	for name, raw := range members(encode(image)) {
		if name != "kubernetes" && !empty(raw) {
			digests[name] = digest(raw)
		}
	}
	return digests
}

// ImageKeys compares two results of ImageDigests.
func ImageKeys(old, next map[string]string) (keys []Key) {
	compare([]string{"image"}, encode(old), encode(next), func(path []string) { keys = append(keys, newKey(path...)) })
	return keys
}
