package firstboot

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// object keeps what it is not asked about as it is.
type object map[string]json.RawMessage

func (o object) text(key string) (text string) {
	_ = json.Unmarshal(o[key], &text) // Ignition has checked the types.
	return text
}

func (o object) has(key string) bool { return o[key] != nil && string(o[key]) != "null" }

// repeatable returns a config that passes over what the image or an earlier run has left
// under root. Ignition expects a fresh system, and fails on a file, link or group that exists.
func repeatable(config []byte, root string) ([]byte, error) {
	var top object
	if err := json.Unmarshal(config, &top); err != nil {
		return nil, fmt.Errorf("reading the fetched config: %w", err)
	}
	accounts, err := os.ReadFile(filepath.Join(root, "etc/group"))
	if err != nil {
		return nil, err
	}
	overwrite := func(nodes []object) []object {
		for _, node := range nodes {
			var contents object
			_ = json.Unmarshal(node["contents"], &contents) // A link has none.
			// A file with no source is there to be appended to, and a folder would go with all that is in it.
			info, err := os.Lstat(filepath.Join(root, node.text("path")))
			if err == nil && !info.IsDir() && !node.has("overwrite") && (node.has("target") || contents.has("source")) {
				node["overwrite"] = json.RawMessage("true")
			}
		}
		return nodes
	}
	missing := func(groups []object) []object {
		return slices.DeleteFunc(groups, func(g object) bool { return string(g["shouldExist"]) != "false" && hasGroup(string(accounts), g) })
	}
	if err := errors.Join(top.edit("storage", "files", overwrite), top.edit("storage", "links", overwrite), top.edit("passwd", "groups", missing)); err != nil {
		return nil, fmt.Errorf("reading the fetched config: %w", err)
	}
	return json.Marshal(top)
}

// hasGroup does not count one with another number, which is left for Ignition to refuse.
func hasGroup(etcGroup string, g object) bool {
	for line := range strings.Lines(etcGroup) {
		if f := strings.Split(line, ":"); len(f) > 2 && f[0] == g.text("name") {
			return !g.has("gid") || f[2] == string(g["gid"])
		}
	}
	return false
}

// edit changes a list in one of the config's sections, if it is there.
func (o object) edit(name, key string, change func([]object) []object) (err error) {
	var section object
	var list []object
	if !o.has(name) {
		return nil
	}
	if err := json.Unmarshal(o[name], &section); err != nil || !section.has(key) {
		return err
	}
	if err := json.Unmarshal(section[key], &list); err != nil {
		return err
	}
	if section[key], err = json.Marshal(change(list)); err == nil {
		o[name], err = json.Marshal(section)
	}
	return err
}
