package importer

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/manifests"
	"github.com/kiln/kiln/manifests/importer/internal/jinja"
	"github.com/kiln/kiln/manifests/importer/internal/vars"
)

// converters give a value the shape of its key. One that returns nil has said why.
var converters = map[string]func(use, any) any{
	"":             func(_ use, v any) any { return v },
	"text":         func(_ use, v any) any { return word(v) },
	"list":         func(_ use, v any) any { return vars.List(words(v)) },
	"joined":       func(_ use, v any) any { return strings.Join(words(v), ",") },
	"number":       use.number,
	"bool":         use.boolean,
	"yaml":         use.yaml,
	"name":         use.name,
	"version":      use.version,
	"range6":       use.range6,
	"labels":       use.labels,
	"gates":        use.gates,
	"flags":        use.flags,
	"taints":       use.taints,
	"timeServers":  use.timeServers,
	"etcHosts":     use.etcHosts,
	"sysctls":      use.sysctls,
	"patches":      use.patches,
	"address":      use.address,
	"sshAddress":   use.sshAddress,
	"member":       use.member,
	"proxy":        use.proxy,
	"noProxy":      use.noProxy,
	"mirrors":      use.mirrors,
	"insecure":     func(_ use, v any) any { return registries(v, "insecure") },
	"blocked":      func(_ use, v any) any { return registries(v, "blocked") },
	"logins":       use.logins,
	"dockerFlags":  use.dockerFlags,
	"dockerLogs":   use.dockerLogs,
	"nodeGroup":    use.nodeGroup,
	"certificates": use.certificates,
	"identities":   use.identities,
	"volume":       use.volume,
	"audit":        use.audit,
	"pools":        metalLBPools,
}

// word is a scalar as a flag or a label has it.
func word(v any) string {
	switch v := v.(type) {
	case nil:
		return ""
	case bool:
		return strconv.FormatBool(v)
	}
	return vars.Text(v)
}

// structured reads a list or a mapping that Ansible left as text, as it does JSON's true.
func structured(v any) any {
	if text, ok := v.(string); ok && strings.IndexAny(text, "[{") == 0 {
		parsed := jinja.Parse("{{ " + text + " }}")(func(string) any { return vars.Unknown{} })
		if _, unknown := vars.FindUnknown(parsed); !unknown {
			return vars.Withhold("", parsed)
		}
	}
	return v
}

var unbracketed = regexp.MustCompile(`^\[(.*)\]$`)

// words takes a list, or text with commas or spaces.
func words(v any) (all []string) {
	if list, ok := structured(v).([]any); ok {
		for _, item := range list {
			all = append(all, word(item))
		}
		return all
	}
	return strings.FieldsFunc(unbracketed.ReplaceAllString(word(v), "$1"), func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
}

// records takes a list of mappings.
func (u use) records(v any) (all []map[string]any) {
	list, ok := structured(v).([]any)
	for _, item := range list {
		m, isMap := item.(map[string]any)
		if ok = ok && isMap; isMap {
			all = append(all, m)
		}
	}
	if !ok {
		u.lose("is not a list of mappings; correct it")
	}
	return all
}

// orNil keeps an empty result out of the manifest.
func (u use) orNil(v any) any {
	if vars.Empty(v) {
		u.variable.settle(Default, "adds nothing to Kiln's defaults")
		return nil
	}
	return v
}

func (u use) number(v any) any {
	n, err := strconv.Atoi(word(v))
	if err != nil {
		u.lose("is not a whole number; correct it")
		return nil
	}
	return n
}

func (u use) boolean(v any) any {
	b, ok := vars.Bool(v)
	if !ok {
		u.lose("is neither true nor false; correct it")
		return nil
	}
	return b
}

func (u use) yaml(v any) any {
	text, ok := v.(string)
	if !ok {
		return v
	}
	tree, err := manifests.ParseTree(u.def.Name, text)
	if err != nil || tree.Kind == yaml.ScalarNode {
		u.lose("does not hold a list or a mapping in YAML; correct it")
		return nil
	}
	return vars.Withhold("", vars.FromYAML(tree))
}

func (u use) name(v any) any {
	name := notInName.ReplaceAllString(strings.ToLower(word(v)), "-")
	if _, err := manifests.Parse("", []byte("apiVersion: "+manifests.APIVersion), []string{"name=" + name}); err != nil {
		u.lose("cannot name a cluster; give one with --name")
		return nil
	}
	return name
}

var versionSyntax = regexp.MustCompile(`^v?(\d+\.\d+)(\.\d+)?`)

// version keeps a release of Kubernetes that Kiln builds.
func (u use) version(v any) any {
	m, stock := versionSyntax.FindStringSubmatch(word(v)), u.run.stock.Image.Kubernetes
	if m == nil {
		u.lose("is not a version; set image.kubernetes yourself")
		return nil
	}
	had := m[1] + m[2]
	if _, err := manifests.Parse("", []byte("{apiVersion: "+manifests.APIVersion+", name: a}"), []string{"image.kubernetes=" + had}); err == nil {
		u.run.changes[0] = ""
		return had
	}
	u.run.changes[0] = fmt.Sprintf("Kubernetes is %s, not %s, which Kiln does not build. Check your workloads for APIs that were removed in between.", stock, had)
	u.variable.changed = true
	return stock
}

// range6 clears the host bits, which Kubespray's own defaults have set.
func (u use) range6(v any) any {
	if prefix, err := netip.ParsePrefix(word(v)); err == nil {
		return prefix.Masked().String()
	}
	return v
}
