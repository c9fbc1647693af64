package component

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/kiln/kiln/builder/source/cache"
	"github.com/kiln/kiln/layers/tree"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// runnable says, as the rest of a sentence, why a program cannot run on a node.
func runnable(program tree.Content, arch string, static bool) error {
	start, err := head(program, 4096)
	if err != nil {
		return err
	}
	if flaw := checkELF(bytes.NewReader(start), arch, static); flaw != nil {
		// Only a read to the end tells damage in the cache from a wrong program.
		return cache.Consume(program, func(io.Reader) error { return flaw })
	}
	return nil
}

// checkELF reads the headers itself, since debug/elf wants the whole file.
func checkELF(r *bytes.Reader, arch string, static bool) error {
	var h elf.Header64
	err := binary.Read(r, binary.LittleEndian, &h)
	if err != nil || string(h.Ident[:4]) != elf.ELFMAG || elf.Machine(h.Machine) != machines[arch] {
		return fmt.Errorf("is not a Linux program for %s", arch)
	}
	headers := io.NewSectionReader(r, int64(h.Phoff), r.Size())
	for range h.Phnum {
		var p elf.Prog64
		if binary.Read(headers, binary.LittleEndian, &p) == nil && elf.ProgType(p.Type) == elf.PT_INTERP && static {
			return errors.New("needs shared libraries, and runs where there are none; build it with CGO_ENABLED=0")
		}
	}
	return nil
}
