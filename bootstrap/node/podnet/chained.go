package podnet

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
)

// conflist keeps its plugins as they come, since those of others have any fields.
type conflist struct {
	CNIVersion string           `json:"cniVersion"`
	Name       string           `json:"name"`
	Plugins    []map[string]any `json:"plugins"`
}

// withChained returns Kiln's configuration with the plugins that others, such as Istio, have added to the file.
// They watch it, so it stays as they wrote it for as long as Kiln's own part is right.
func withChained(path string, own []byte) []byte {
	var have, want conflist
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &have) != nil || json.Unmarshal(own, &want) != nil {
		return own
	}
	var theirs []map[string]any
	have.Plugins = slices.DeleteFunc(have.Plugins, func(p map[string]any) bool {
		kind, _ := p["type"].(string)
		foreign := kind != "" && !slices.ContainsFunc(want.Plugins, func(o map[string]any) bool { return o["type"] == kind })
		if foreign {
			theirs = append(theirs, p)
		}
		return foreign
	})
	if reflect.DeepEqual(have, want) {
		return text
	}
	// In a damaged file, one of Kiln's own could pass for another's.
	if len(have.Plugins) != len(want.Plugins) {
		return own
	}
	want.Plugins = append(want.Plugins, theirs...)
	if text, err = json.MarshalIndent(want, "", "  "); err != nil {
		return own
	}
	return text
}
