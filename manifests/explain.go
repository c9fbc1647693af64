package manifests

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// Setting is one value in effect.
type Setting struct {
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
	// From is "default", FILE:LINE:COLUMN, or --set and its path.
	From string `json:"from"`
}

// Explain lists the settings of the effective manifest.
func (d Document) Explain() []Setting {
	return flatten(mustJSON(d.Manifest.Effective()), "", func(p keyPath, raw json.RawMessage) string {
		if steps := strings.SplitN(string(p), "\x00", 4); len(steps) == 4 && steps[1] == ".nodes" {
			return d.machineOrigin(d.Manifest.nodeMachine(steps[2][1:]), keyPath("\x00"+steps[3]), raw)
		}
		return d.origin(p)
	})
}

// ExplainMachine lists the settings of one of the manifest's machines.
func (d Document) ExplainMachine(m Machine) []Setting {
	return flatten(mustJSON(m), "", func(p keyPath, raw json.RawMessage) string { return d.machineOrigin(m, p, raw) })
}

// flatten lists the scalars, and the empty lists and mappings, in raw.
func flatten(raw json.RawMessage, p keyPath, from func(keyPath, json.RawMessage) string) []Setting {
	var all []Setting
	if raw[0] == '{' || raw[0] == '[' {
		for i, m := range members(raw) {
			inner := p.index(i)
			if raw[0] == '{' {
				inner = p.key(m.key)
			}
			all = append(all, flatten(m.value, inner, from)...)
		}
	}
	if len(all) == 0 {
		return []Setting{{p.String(), unescapeHTML(raw), from(p, raw)}}
	}
	return all
}

func unescapeHTML(raw json.RawMessage) json.RawMessage {
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	if raw[0] != '"' || enc.Encode(asText(raw)) != nil {
		return raw
	}
	return bytes.TrimSpace(out.Bytes())
}

// origin is the place of the first of paths that the user wrote.
func (d Document) origin(paths ...keyPath) string {
	for _, p := range paths {
		if o, ok := d.origins[p]; ok {
			return o.value.String()
		}
	}
	return "default"
}

// machineOrigin finds the narrowest place that gives the machine's setting p its value.
func (d Document) machineOrigin(m Machine, p keyPath, raw json.RawMessage) string {
	node, role := pathOf("nodes", m.Name), pathOf("roles", m.Role)
	switch {
	case p == pathOf("name"):
		return d.origin(node)
	case p == pathOf("role") && m.Name == "":
		return d.origin(role)
	}
	var paths []keyPath
	for _, scope := range []struct {
		path keyPath
		Settings
	}{
		{node, d.Manifest.Nodes[m.Name].Settings},
		{role, d.Manifest.Roles[m.Role].Settings},
		{pathOf("cluster", "node"), d.Manifest.Cluster.Node},
	} {
		// These lists add up, so an item has another index in the place that it came from.
		list, adds := map[keyPath][]string{
			pathOf("sshKeys"): scope.SSHKeys,
			pathOf("taints"):  scope.Taints,
			pathOf("kubeadm", "ignorePreflightErrors"): scope.Kubeadm.IgnorePreflightErrors,
		}[p.parent()]
		if !adds {
			paths = append(paths, scope.path+scope.Firewall.within(m.Firewall, p))
		} else if i := slices.IndexFunc(list, func(item string) bool { return bytes.Equal(mustJSON(item), raw) }); i >= 0 {
			paths = append(paths, scope.path+p.parent().index(i))
		}
	}
	return d.origin(paths...)
}
