package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// pairs takes a mapping, or name=value in a list or in text.
func pairs(v any) map[string]any {
	if m, ok := structured(v).(map[string]any); ok {
		return m
	}
	m := map[string]any{}
	for _, pair := range words(v) {
		name, value, _ := strings.Cut(pair, "=")
		m[name] = vars.Withhold(name, value)
	}
	return m
}

func (u use) labels(v any) any {
	labels := map[string]any{}
	for key, value := range pairs(v) {
		if labels[key] = value; !isUnknown(value) {
			labels[key] = word(value)
		}
	}
	return u.orNil(labels)
}

// taints takes mappings as a Node has them.
func (u use) taints(v any) any {
	var all []any
	for _, r := range u.records(v) {
		all = append(all, strings.TrimSuffix(word(r["key"])+"="+word(r["value"]), "=")+":"+word(r["effect"]))
	}
	return u.orNil(all)
}

func isUnknown(v any) bool {
	_, found := vars.FindUnknown(v)
	return found
}

func (u use) gates(v any) any {
	gates := map[string]any{}
	for name, value := range pairs(v) {
		if on := u.boolean(value); on != nil {
			gates[name] = on
		}
	}
	return u.orNil(gates)
}

var flagSyntax = regexp.MustCompile(`^\s*-*([\w.-]+)(?:(?:=|:\s*|\s+)['"]?(.*?)['"]?)?\s*$`)

// flags takes a mapping, whose values may be lists, or a list of --name=value or "name: value".
func (u use) flags(v any) any {
	given, ok := structured(v).(map[string]any)
	if !ok {
		given = map[string]any{}
		for _, item := range words(v) {
			if m := flagSyntax.FindStringSubmatch(item); m == nil {
				u.lose("holds an item that is no flag; write --name=value")
			} else if given[m[1]] = vars.Withhold(m[1], m[2]); m[2] == "" && !strings.ContainsAny(item, "=:") {
				given[m[1]] = true
			}
		}
	}
	flags := map[string]any{}
	for _, name := range vars.Keys(given) {
		value := word(given[name])
		if _, list := given[name].([]any); list {
			value = strings.Join(words(given[name]), ",")
		}
		switch bare := strings.TrimLeft(name, "-"); {
		case isUnknown(given[name]):
			flags[bare] = given[name]
		case slices.Contains(strings.Fields(u.run.table.RemovedFlags), bare):
			u.lose("the flag %s is left out, since Kubernetes no longer has it", bare)
		case strings.HasPrefix(value, "/") && (strings.HasSuffix(bare, "file") || strings.HasSuffix(bare, "config")):
			u.lose("the flag %s is left out, since the image lacks its file; add it to cluster.apiServer.files or image.files, and then the flag", bare)
		default:
			flags[bare] = value
		}
	}
	u.run.change("<flags>")
	return u.orNil(flags)
}

func (u use) etcHosts(v any) any {
	hosts := map[string]any{}
	for line := range strings.Lines(word(v)) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(strings.ToLower(line))
		for _, name := range fields[min(1, len(fields)):] {
			known, _ := hosts[name].([]any)
			hosts[name] = append(known, fields[0])
		}
	}
	return u.orNil(hosts)
}

func (u use) sysctls(v any) any {
	all := map[string]any{}
	for _, r := range u.records(v) {
		all[word(r["name"])] = word(r["value"])
	}
	return u.orNil(all)
}

func (u use) patches(v any) any {
	all := map[string]any{}
	for i, r := range u.records(v) {
		kind := cmp.Or(word(r["type"]), "strategic")
		if holdsSecret(r["patch"]) || namesSecret.MatchString(vars.Text(r["patch"])) {
			u.lose("patch %d may hold a secret, which is never copied; add it to kubeadm.patches yourself", i+1)
			continue
		}
		all[fmt.Sprintf("patch-%02d", i+1)] = map[string]any{"target": r["target"], kind: r["patch"]}
	}
	return u.orNil(all)
}

// namesSecret finds a variable of a container's environment, whose name is a value.
var namesSecret = regexp.MustCompile(`(?i)'name': '[^']*(password|secret|token|key)[^']*', 'value'`)
