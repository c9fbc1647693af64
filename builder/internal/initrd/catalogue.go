package initrd

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kiln/kiln/builder/internal/kmod"
	"github.com/kiln/kiln/layers/tree"
)

// catalogue is a kernel's modules, as depmod's text files describe them.
type catalogue struct {
	byName  map[string]*module
	builtin map[string]bool
}

type module struct {
	path    string
	content tree.Content
	// after names what to load first: its dependencies, hard and soft.
	after   []string
	aliases []string
}

func readCatalogue(root *tree.Tree) (catalogue, error) {
	c := catalogue{byName: map[string]*module{}, builtin: map[string]bool{}}
	dirs := kmod.Folders(root)
	if len(dirs) != 1 {
		return c, fmt.Errorf("an image has one kernel, but /usr/lib/modules holds %d; choose the kernel with image.kernel, not as a package", len(dirs))
	}
	var problems error
	eachLine := func(name string, do func(words []string)) {
		e, ok := root.Get(path.Join(dirs[0], name))
		text, err := e.Content.ReadAll()
		if !ok {
			err = fmt.Errorf("%s has no %s", dirs[0], name)
		}
		problems = errors.Join(problems, err)
		for line := range strings.Lines(string(text)) {
			if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
				do(words)
			}
		}
	}

	eachLine("modules.builtin", func(words []string) { c.builtin[kmod.Name(words[0])] = true })
	eachLine("modules.dep", func(words []string) {
		e, ok := root.Get(path.Join(dirs[0], strings.TrimSuffix(words[0], ":")))
		if !ok {
			return
		}
		m := &module{path: e.Path, content: e.Content}
		for _, file := range slices.Backward(words[1:]) {
			m.after = append(m.after, kmod.Name(file))
		}
		c.byName[kmod.Name(e.Path)] = m
	})
	providers := map[string][]string{}
	eachLine("modules.alias", func(words []string) {
		if m := c.byName[words[len(words)-1]]; m != nil && len(words) == 3 {
			m.aliases = append(m.aliases, words[1])
			providers[words[1]] = append(providers[words[1]], words[2])
		}
	})
	// Such as "softdep ext4 pre: crc32c", which names a module or an alias.
	eachLine("modules.softdep", func(words []string) {
		m, pre := c.byName[words[1]], false
		for _, word := range words[2:] {
			switch {
			case strings.HasSuffix(word, ":"):
				pre = word == "pre:"
			case m == nil || !pre:
			case c.byName[kmod.Name(word)] != nil:
				m.after = append(m.after, kmod.Name(word))
			default:
				m.after = append(m.after, providers[word]...)
			}
		}
	})
	return c, problems
}
