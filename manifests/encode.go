package manifests

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// YAML writes the same keys and values as JSON does, in the same order.
func YAML[T Manifest | Machine](v T) ([]byte, error) {
	var out bytes.Buffer
	enc := yaml.NewEncoder(&out)
	enc.SetIndent(2)
	err := cmp.Or(enc.Encode(toYAML(mustJSON(v))), enc.Close())
	return out.Bytes(), err
}

func toYAML(raw json.RawMessage) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode}
	switch raw[0] {
	case '{':
		node.Kind = yaml.MappingNode
		for _, m := range members(raw) {
			node.Content = append(node.Content, textNode(m.key), toYAML(m.value))
		}
	case '[':
		node.Kind = yaml.SequenceNode
		for _, m := range members(raw) {
			node.Content = append(node.Content, toYAML(m.value))
		}
	case '"':
		return textNode(asText(raw))
	default:
		node.Value = string(raw)
	}
	return node
}

var (
	surelyText = regexp.MustCompile(`^([A-Za-z/]|\d+\.\d+\.\d|\d+[MGT]iB)([\w./=+@-]|:[\w/])*$`)
	yamlWord   = regexp.MustCompile(`^(?i:true|false|null|yes|no|on|off|y|n)$`)
)

// textNode quotes whatever some version of YAML might take for other than text.
func textNode(text string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	if !surelyText.MatchString(text) || yamlWord.MatchString(text) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

// member is a value in a JSON object, or in an array, where it has no key.
type member struct {
	key   string
	value json.RawMessage
}

// members keeps the order that decoding into a map would lose. raw must be a
// valid object or array.
func members(raw json.RawMessage) []member {
	dec := json.NewDecoder(bytes.NewReader(raw))
	_, _ = dec.Token()
	var all []member
	for dec.More() {
		var m member
		if raw[0] == '{' {
			key, _ := dec.Token()
			m.key, _ = key.(string)
		}
		if dec.Decode(&m.value) != nil {
			break
		}
		all = append(all, m)
	}
	return all
}
