package repair

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The kinds of damage.
const (
	Empty    = "empty"
	CutShort = "cut short"
	Garbled  = "garbled"
)

// block is the unit in which a file system loses the end of a file.
const block = 4096

var (
	assignment = regexp.MustCompile(`(?m)^\s*\w+=`)
	rawKey     = regexp.MustCompile(`^[A-Za-z0-9+/]{32,}=*\s*$`)
	notComment = regexp.MustCompile(`(?m)^\s*[^#\s]`)

	// lastKeys come late in what kubeadm and Kiln write, and nobody deletes them. They tell a cut that fell between two lines.
	lastKeys = []string{"kind", "status", "users", "staticPodPath", "authorizers"}
)

// Unless returns the damage of a file that must be valid, or "".
func Unless(valid bool, text []byte) string {
	switch {
	case valid:
		return ""
	case len(text) == 0:
		return Empty
	}
	return CutShort + " or " + Garbled
}

// judge returns the damage by which a file differs from its spare copy, or "" if someone has edited it.
// An edit leaves whole lines, in the format that the file had.
func judge(now, spare []byte) string {
	if len(bytes.TrimSpace(now)) == 0 {
		return Empty
	}
	lost, shorter := bytes.CutPrefix(spare, now)
	switch {
	case !isText(spare) && shorter:
		return CutShort
	case !isText(spare) && len(bytes.Trim(now, "\x00")) > 0:
		// Nothing tells other bytes from a new key.
		return ""
	case !isText(now):
		return Garbled
	case shorter && len(bytes.TrimSpace(lost)) == 0:
		return ""
	case shorter && (len(now)%block == 0 || !bytes.HasSuffix(now, []byte("\n")) && lost[0] != '\n' || !sameFormat(now, spare) || losesLastKey(now, spare)):
		return CutShort
	case notComment.Match(now) && !sameFormat(now, spare), alteredPEM(now, spare), alteredPEM(embeddedPEM(now), embeddedPEM(spare)):
		return Garbled
	}
	return ""
}

func isText(text []byte) bool {
	return utf8.Valid(text) && !slices.ContainsFunc(text, func(b byte) bool { return b < ' ' && b != '\n' && b != '\r' && b != '\t' })
}

func sameFormat(now, spare []byte) bool {
	if had := pemKinds(spare); len(had) > 0 {
		has := pemKinds(now)
		return !slices.ContainsFunc(had, func(kind string) bool { return !slices.Contains(has, kind) })
	}
	if had := topKeys(spare); had != nil {
		has := topKeys(now)
		for key := range has {
			if _, shared := had[key]; shared {
				return true
			}
		}
		return len(had) == 0 && has != nil
	}
	for _, format := range []*regexp.Regexp{rawKey, assignment} {
		if format.Match(spare) {
			return format.Match(now)
		}
	}
	return true
}

func losesLastKey(now, spare []byte) bool {
	had, has := topKeys(spare), topKeys(now)
	return slices.ContainsFunc(lastKeys, func(key string) bool { return had[key] != has[key] })
}

// topKeys returns the values of a JSON object or a YAML mapping, as text.
func topKeys(text []byte) map[string]string {
	values := map[string]string{}
	if text = bytes.TrimPrefix(text, []byte("\ufeff")); bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		var object map[string]json.RawMessage
		if json.Unmarshal(text, &object) != nil {
			return nil
		}
		for key, value := range object {
			values[key] = string(value)
		}
		return values
	}
	// Not into a map, which would refuse the repeated key that the kubelet takes.
	var doc yaml.Node
	if yaml.Unmarshal(text, &doc) != nil || len(doc.Content) == 0 || doc.Content[0].Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(doc.Content[0].Content, 2) {
		value, _ := yaml.Marshal(pair[1]) // It is only compared.
		values[pair[0].Value] = string(value)
	}
	return values
}
