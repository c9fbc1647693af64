package containerd

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// extract unpacks into dir a layer that Kiln made, given as the files that make it up.
func extract(dir string, parts []string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var readers []io.Reader
	for _, part := range parts {
		f, err := os.Open(part)
		if err != nil {
			return err
		}
		defer f.Close()
		readers = append(readers, f)
	}
	archive := tar.NewReader(io.MultiReader(readers...))
	var dated []*tar.Header
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if err := create(root, h, archive); err != nil {
			return fmt.Errorf("%s: %w", h.Name, err)
		}
		if h.Typeflag != tar.TypeSymlink {
			dated = append(dated, h)
		}
	}
	// Last, since a new entry changes its folder's time.
	for _, h := range dated {
		if err := root.Chtimes(h.Name, h.ModTime, h.ModTime); err != nil {
			return err
		}
	}
	return nil
}

func create(root *os.Root, h *tar.Header, content io.Reader) error {
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	switch h.Typeflag {
	case tar.TypeReg:
	case tar.TypeDir:
		if err := root.Mkdir(h.Name, 0o700); err != nil {
			return err
		}
		flags = os.O_RDONLY
	case tar.TypeLink:
		return root.Link(h.Linkname, h.Name)
	case tar.TypeSymlink:
		if err := root.Symlink(h.Linkname, h.Name); err != nil {
			return err
		}
		return root.Lchown(h.Name, h.Uid, h.Gid)
	default:
		return fmt.Errorf("an entry of the type %q", h.Typeflag)
	}
	f, err := root.OpenFile(h.Name, flags, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(fill(f, h, content), f.Close())
}

// fill sets the owner before the mode and the capabilities, which a change of owner clears.
func fill(f *os.File, h *tar.Header, content io.Reader) error {
	if h.Size > 0 {
		// Hiding the file's ReadFrom makes the copy use the large buffer.
		if _, err := io.CopyBuffer(struct{ io.Writer }{f}, content, make([]byte, min(h.Size, 1<<20))); err != nil {
			return err
		}
	}
	if err := f.Chown(h.Uid, h.Gid); err != nil {
		return err
	}
	if err := f.Chmod(h.FileInfo().Mode()); err != nil {
		return err
	}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok {
			if err := unix.Fsetxattr(int(f.Fd()), name, []byte(value), 0); err != nil {
				return fmt.Errorf("setting %s: %w", name, err)
			}
		}
	}
	return nil
}
