package redact

import (
	"encoding/base64"
	"encoding/json"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/manifests"
)

// A secret shorter than shortest would take pieces out of every line. A part of one, or a value that may be none, needs shortPart.
const shortest, shortPart = 4, 8

var (
	secretKey = regexp.MustCompile(`(?i)passw|passphrase|secret$|token$|credentials?$|(api|access|secret|private)[_-]?key$|^auth$`)
	// plainKey names what says where things go.
	plainKey  = regexp.MustCompile(`^(path|owner|permissions|encoding|name|hostname|fqdn|shell|groups|namespace|image|repository|registry|tag)$`)
	plainWord = regexp.MustCompile(`^(?i:true|false|null|none|systemctl|containerd|kubernetes|kube-system|kiln-boot|v?\d+(\.\d+)+|/(etc|var|usr|run|opt|dev|bin|proc|sys)(/[\w.-]*)*)$`)
	// oddWord is unlike the words of a sentence or of a command.
	oddWord   = regexp.MustCompile(`\d|[a-z][A-Z]|[^\w./-]|.{16}`)
	separator = regexp.MustCompile(`[\s"'=:,;@&<>(){}]+`)
	assigned  = regexp.MustCompile(`([\w.-]+)["']? ?[:=] ?["']?([^\s"']+)`)
)

// Secrets collects what a Hider is to hide. The zero value is empty.
type Secrets struct{ all map[string]bool }

func (s *Secrets) put(text string, least int) {
	text = strings.TrimSpace(text)
	if _, err := netip.ParseAddr(strings.TrimPrefix(text, "//")); len(text) < least || err == nil || plainWord.MatchString(text) || strings.HasPrefix(text, "-----") {
		return
	}
	if s.all == nil {
		s.all = map[string]bool{}
	}
	s.all[text] = true
}

// Add takes secrets. Of one that is a whole file, each line and each odd word counts too.
func (s *Secrets) Add(secrets ...string) {
	for _, secret := range secrets {
		s.put(secret, shortest)
		s.addParts(secret)
	}
}

func (s *Secrets) addParts(text string) {
	for line := range strings.Lines(text) {
		s.put(line, shortPart)
		for _, word := range separator.Split(line, -1) {
			if oddWord.MatchString(word) {
				s.put(word, shortPart)
			}
		}
		for _, pair := range assigned.FindAllStringSubmatch(line, -1) {
			if secretKey.MatchString(pair[1]) {
				s.put(pair[2], shortest)
			}
		}
	}
}

// Keep spares names that happen to stand among secrets, and that a log cannot do without.
func (s *Secrets) Keep(names ...string) {
	for _, name := range names {
		delete(s.all, name)
	}
}

// AddDocument takes every value in YAML or JSON that may be a secret, as any in user-data or a chart's values may.
func (s *Secrets) AddDocument(text []byte) {
	s.walk(text, func(key, value string) {
		if !plainKey.MatchString(key) {
			s.addParts(value)
			s.addParts(unwrapped(value))
		}
	})
}

// walk calls each for every scalar, and takes those whose key says that they are secret.
func (s *Secrets) walk(text []byte, each func(key, value string)) {
	var visit func(key string, n *yaml.Node)
	visit = func(key string, n *yaml.Node) {
		if n.Kind == yaml.ScalarNode {
			if each(key, n.Value); secretKey.MatchString(key) {
				s.Add(n.Value)
			}
		}
		for i, child := range n.Content {
			switch {
			case n.Kind != yaml.MappingNode:
				visit(key, child)
			case i%2 == 0:
			case n.Content[i-1].Value == "value":
				// An environment variable's name is the key of its value.
				at := slices.IndexFunc(n.Content[:len(n.Content)-1], func(n *yaml.Node) bool { return n.Value == "name" })
				if name := n.Content[at+1].Value; secretKey.MatchString(name) {
					visit(name, child)
					continue
				}
				fallthrough
			default:
				visit(n.Content[i-1].Value, child)
			}
		}
	}
	var root yaml.Node
	if yaml.Unmarshal(text, &root) != nil {
		each("", string(text))
	}
	visit("", &root)
}

// unwrapped is the content of a file as user-data may hold it: in base64 or as a data URL.
func unwrapped(value string) string {
	if rest, ok := strings.CutPrefix(value, "data:"); ok {
		_, value, _ = strings.Cut(rest, ",")
		if plain, err := url.PathUnescape(value); err == nil {
			value = plain
		}
	}
	if data, err := base64.StdEncoding.DecodeString(value); err == nil && printable(string(data)) {
		return string(data)
	}
	return value
}

// AddManifest takes the values of its secrets, its add-ons' Secrets, and what any key calls a password or the like.
func (s *Secrets) AddManifest(m manifests.Manifest) {
	for _, value := range m.Secrets {
		s.Add(string(value))
	}
	for _, addon := range m.Objects {
		for _, o := range slices.Concat(addon.Plain, addon.Chart) {
			if string(o["kind"]) == `"Secret"` {
				s.walk(o["stringData"], func(_, value string) { s.Add(value) })
				s.walk(o["data"], func(_, value string) {
					data, _ := base64.StdEncoding.DecodeString(value) // The API would refuse what this does.
					s.Add(value, string(data))
				})
			} else if string(o["kind"]) != `"CustomResourceDefinition"` {
				s.walk(encode(o), func(string, string) {})
			}
		}
	}
	m.Secrets, m.Objects = nil, nil
	s.walk(encode(m), func(string, string) {})
}

// AddUserData takes the manifest's fragments.
func (s *Secrets) AddUserData(m manifests.Manifest) {
	s.AddDocument(encode(m.Cluster.Node.UserData))
	for _, role := range m.Roles {
		s.AddDocument(encode(role.UserData))
	}
	for _, node := range m.Nodes {
		s.AddDocument(encode(node.UserData))
	}
}

func encode[T manifests.Object | manifests.Manifest | manifests.UserData](v T) []byte {
	data, _ := json.Marshal(v) // They were read from JSON or YAML.
	return data
}
