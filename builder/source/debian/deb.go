package debian

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/kiln/kiln/builder/internal/unpack"
	"github.com/kiln/kiln/layers/tree"
)

// The origins that tell a package's two archives apart in one list of entries.
const (
	controlMember = "control.tar"
	dataMember    = "data.tar"
)

// readDeb returns the entries of both archives in a .deb, which is an ar file.
func readDeb(r io.Reader, store tree.Store) (entries []tree.Entry, err error) {
	var (
		in     = bufio.NewReaderSize(r, 64<<10)
		header [60]byte
	)
	if _, err := io.ReadFull(in, header[:8]); err != nil || string(header[:8]) != "!<arch>\n" {
		return nil, errors.New("it is not a .deb file")
	}
	for {
		if _, err := io.ReadFull(in, header[:]); err != nil {
			return nil, fmt.Errorf("it ends before its %s: %w", dataMember, err)
		}
		name := strings.TrimRight(string(header[:16]), " /")
		size, err := strconv.ParseUint(strings.TrimSpace(string(header[48:58])), 10, 63)
		if err != nil {
			return nil, fmt.Errorf("its member %q has a malformed size", name)
		}
		member := io.LimitReader(in, int64(size))
		for _, origin := range []string{controlMember, dataMember} {
			if !strings.HasPrefix(name, origin) {
				continue
			}
			err := unpack.Stream(member, func(r io.Reader) error {
				more, err := tree.ReadTar(r, origin, store)
				entries = append(entries, more...)
				return err
			})
			if err != nil || origin == dataMember {
				return entries, err
			}
		}
		// Members are padded to an even length.
		if _, err := io.Copy(io.Discard, io.MultiReader(member, io.LimitReader(in, int64(size%2)))); err != nil {
			return nil, err
		}
	}
}
