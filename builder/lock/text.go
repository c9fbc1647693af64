package lock

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The text is YAML that passes through JSON, so that the pins' own types need
// one set of tags for the lock, the cache and the reports.

const (
	maxSize = 4 << 20
	header  = "# Written by kiln. Commit this file; `kiln lock --update` moves its pins.\n"
	remedy  = "restore it from version control, or delete it to lock afresh"
)

// Encode returns the lock's text, in which each pin has lines of its own, in a fixed order.
func (f File) Encode() ([]byte, error) {
	data, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	var doc yaml.Node
	if err := yaml.Unmarshal(data, &doc); err != nil {
		return nil, err
	}
	walk(&doc, func(n *yaml.Node) { n.Style = 0 })
	b := bytes.NewBufferString(header)
	enc := yaml.NewEncoder(b)
	enc.SetIndent(2)
	err = errors.Join(enc.Encode(&doc), enc.Close())
	return b.Bytes(), err
}

func walk(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		walk(child, visit)
	}
}

func parse(data []byte) (File, error) {
	plain, err := decodeYAML(data)
	if err != nil {
		return File{}, fmt.Errorf("%w; %s", err, remedy)
	}
	// The version is read first, since a newer format may not decode as this one.
	switch version, _ := plain["version"].(int); {
	case version < 1:
		return File{}, errors.New("this is no lock: it has no version; " + remedy)
	case version > VersionWithAccounts:
		return File{}, fmt.Errorf("the lock has format %d and this Kiln reads up to %d; upgrade Kiln", version, VersionWithAccounts)
	}
	var f File
	if data, err = json.Marshal(plain); err == nil {
		dec := json.NewDecoder(bytes.NewReader(data))
		dec.DisallowUnknownFields()
		err = dec.Decode(&f)
	}
	if err != nil {
		return File{}, fmt.Errorf("%w; %s", err, remedy)
	}
	for _, arch := range f.Arches() {
		if arch != "amd64" && arch != "arm64" {
			return File{}, fmt.Errorf("%q is not an architecture; %s", arch, remedy)
		}
	}
	return f, f.Accounts.check()
}

func decodeYAML(data []byte) (plain map[string]any, err error) {
	if len(data) > maxSize {
		return nil, fmt.Errorf("a lock may have at most %d MiB", maxSize>>20)
	}
	var doc yaml.Node
	if err := yaml.Unmarshal(data, &doc); err != nil || doc.IsZero() {
		return nil, err
	}
	// Aliases multiply, and the search for a repeated key is quadratic.
	const maxKeys = 2000
	walk(&doc, func(n *yaml.Node) {
		if err == nil && (n.Kind == yaml.AliasNode || n.Kind == yaml.MappingNode && len(n.Content) > 2*maxKeys) {
			err = fmt.Errorf("line %d: a lock has no aliases, and no map of over %d keys", n.Line, maxKeys)
		}
	})
	if err != nil {
		return nil, err
	}
	err = doc.Decode(&plain)
	return plain, err
}
