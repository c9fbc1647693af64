package kmod

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/kiln/kiln/builder/internal/unpack"
	"github.com/kiln/kiln/layers/tree"
)

const maxModule = 512 << 20

// module is what the indexes need to know of one module.
type module struct {
	name string
	// path is relative to the kernel's folder.
	path              string
	aliases, softdeps []string
	firmware          []string
	exports, imports  []string
	// needs lists all that must be loaded first, the last to be loaded first.
	needs []*module
}

// Name returns the name of the module in a file, as the kernel spells it.
func Name(file string) string {
	name, _, _ := strings.Cut(path.Base(file), ".")
	return strings.ReplaceAll(name, "-", "_")
}

func plainName(file string) string {
	return strings.TrimSuffix(strings.TrimSuffix(file, ".xz"), ".zst")
}

func decompress(e tree.Entry) ([]byte, error) {
	data, err := e.Content.ReadAll()
	if err != nil {
		return nil, err
	}
	err = unpack.Stream(bytes.NewReader(data), func(r io.Reader) error {
		data, err = io.ReadAll(io.LimitReader(r, maxModule+1))
		return err
	})
	if len(data) > maxModule {
		return nil, fmt.Errorf("it is larger than %d MiB", maxModule>>20)
	}
	return data, err
}

// Firmware returns the names of the files that a module, decompressed, may ask for.
func Firmware(content tree.Content) ([]string, error) {
	data, err := content.ReadAll()
	if err != nil {
		return nil, err
	}
	m, err := readModule("", data)
	if err != nil {
		return nil, err
	}
	return m.firmware, nil
}

func readModule(file string, data []byte) (*module, error) {
	f, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it is not an ELF file: %w", err)
	}
	section := f.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo section")
	}
	info, err := section.Data()
	if err != nil {
		return nil, err
	}
	m := &module{name: Name(file), path: file}
	// Clones, so that the module's tables need not stay in memory.
	for field := range strings.SplitSeq(string(info), "\x00") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "alias":
			m.aliases = append(m.aliases, strings.Clone(value))
		case "firmware":
			m.firmware = append(m.firmware, strings.Clone(value))
		case "softdep":
			m.softdeps = append(m.softdeps, strings.Clone(value))
		}
	}
	symbols, err := f.Symbols()
	if err != nil {
		return nil, err
	}
	for _, s := range symbols {
		if name, ok := strings.CutPrefix(s.Name, "__ksymtab_"); ok {
			m.exports = append(m.exports, name)
		} else if s.Section == elf.SHN_UNDEF && s.Name != "" {
			m.imports = append(m.imports, s.Name)
		}
	}
	return m, nil
}
