package vars

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kiln/kiln/manifests"
)

// Errorf is the error for a mistake at a place in the input.
func Errorf(at manifests.Position, format string, args ...any) error {
	return manifests.Problems{Notef(at, format, args...)}
}

// Notef says something about a place in the input.
func Notef(at manifests.Position, format string, args ...any) manifests.Problem {
	return manifests.Problem{Position: at, Message: fmt.Sprintf(format, args...)}
}

// Line is the position of a line's beginning.
func Line(file string, line int) manifests.Position {
	return manifests.Position{File: file, Line: line, Column: 1}
}

// ReadText reads a file in any encoding that a manifest may have.
func ReadText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", manifests.Inputf("%w; check the path", err)
	}
	defer f.Close()
	// This is well past the limit that Text enforces, and keeps a device from being read for ever.
	data, err := io.ReadAll(io.LimitReader(f, 16<<20))
	if err != nil {
		return "", manifests.Inputf("%w; name a file", err)
	}
	return manifests.Text(path, data)
}

// BrokenLink is the warning for an entry of a folder that IsBrokenLink.
const BrokenLink = "is a link that leads nowhere, so it is skipped; put its file in place if it holds settings"

// IsBrokenLink reports whether a folder's entry is a link to nothing, as one to a file that stayed on the server is.
func IsBrokenLink(e fs.DirEntry, path string) bool {
	if e.Type()&fs.ModeSymlink == 0 {
		return false
	}
	_, err := os.Stat(path)
	return err != nil && !errors.Is(err, fs.ErrPermission)
}

// ParseYAML reads a mapping of variables.
func ParseYAML(name, text string) ([]*Var, error) {
	tree, err := manifests.ParseTree(name, text)
	if err != nil {
		return nil, err
	}
	return FromMapping(tree)
}

// FromMapping takes each key of a mapping for a variable.
func FromMapping(tree manifests.Tree) ([]*Var, error) {
	if tree.Kind != yaml.MappingNode && !Empty(FromYAML(tree)) {
		return nil, Errorf(tree.At, "variables must be a YAML mapping; write name: value on each line")
	}
	all := make([]*Var, len(tree.Children))
	for i, child := range tree.Children {
		all[i] = &Var{child.Key, FromYAML(child), child.At}
	}
	return all, nil
}

// FromYAML gives values the types of YAML 1.1, which Ansible and Hiera read.
func FromYAML(t manifests.Tree) any {
	switch {
	case t.Kind == yaml.MappingNode:
		m := make(map[string]any, len(t.Children))
		for _, child := range t.Children {
			m[child.Key] = FromYAML(child)
		}
		return m
	case t.Kind == yaml.SequenceNode:
		list := make([]any, len(t.Children))
		for i, child := range t.Children {
			list[i] = FromYAML(child)
		}
		return list
	case strings.HasPrefix(t.Tag, "!vault"):
		return Unknownf("is encrypted with Ansible Vault")
	case t.Tag == "!unsafe":
		return Verbatim(t.Text)
	case t.Tag != "":
		return Unknownf("has the YAML tag %q", t.Tag)
	case t.Plain:
		return plain(t.Text)
	}
	return t.Text
}

var (
	yamlInt    = regexp.MustCompile(`^[-+]?(0b[01_]+|0[0-7_]*|[1-9][\d_]*|0x[\da-fA-F_]+)$`)
	yamlBase60 = regexp.MustCompile(`^[1-9]\d*(:[0-5]?\d)+$`)
	yamlFloat  = regexp.MustCompile(`^([-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)([eE][-+]\d+)?$`)
)

func plain(text string) any {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return nil
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return true
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return false
	}
	switch digits := strings.ReplaceAll(text, "_", ""); {
	case yamlInt.MatchString(text):
		if n, err := strconv.ParseInt(digits, 0, 0); err == nil {
			return int(n)
		}
	case yamlFloat.MatchString(text):
		if f, err := strconv.ParseFloat(digits, 64); err == nil {
			return f
		}
	case yamlBase60.MatchString(text):
		total := 0
		for part := range strings.SplitSeq(text, ":") {
			n, _ := strconv.Atoi(part)
			total = total*60 + n
		}
		return total
	}
	return text
}
