package bundle

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/kiln/kiln/manifests"
)

// ProjectName is the bundle's tar of the manifest, the lock and the folders that they name.
const ProjectName = "project.tar"

// Project is what a site needs beside the inputs.
type Project struct {
	// Files are by name.
	Files map[string][]byte
	// Paths are files and folders below Dir, with slashes. Those that do not exist are left out.
	Dir   string
	Paths []string
	// Addons are like Paths, but lose what is hidden below them, such as .git
	// or .env. No build reads that, and it may hold a login.
	Addons []string
	// Without are files below Addons that no build reads either.
	Without []string
	// Warn, if not nil, is told of each private key in an add-on.
	Warn func(string)
}

// privateKey is PEM with a body, and so not an example in a chart's comments.
var privateKey = regexp.MustCompile(`PRIVATE KEY-----(\s|\\n)+[A-Za-z0-9+/]{40}`)

func (p Project) warnOfKey(folder fs.FS, name string) {
	// A failure to read comes again when the file is added.
	if text, _ := fs.ReadFile(folder, name); p.Warn != nil && privateKey.Match(text) {
		p.Warn(name + " holds a private key, which whoever has the bundle or can pull from its registry can read; if that is not meant, take it out and make the Secret at the site")
	}
}

// Write keeps only what git keeps, so that a checkout's owner, umask and times do not reach the bundle.
func (p Project) Write(w io.Writer) error {
	archive := projectTar{tar.NewWriter(w), map[string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(p.Files)) {
		if err := archive.header(tar.Header{Name: name, Mode: 0o644, Size: int64(len(p.Files[name]))}); err != nil {
			return err
		}
		if _, err := archive.Write(p.Files[name]); err != nil {
			return err
		}
	}
	folder := os.DirFS(filepath.Clean(p.Dir))
	for _, root := range slices.Sorted(slices.Values(slices.Concat(p.Paths, p.Addons))) {
		whole := slices.Contains(p.Paths, root)
		err := fs.WalkDir(folder, root, func(name string, d fs.DirEntry, err error) error {
			hidden := !whole && name != root && (path.Base(name)[0] == '.' && path.Base(name) != ".helmignore" || slices.Contains(p.Without, name))
			switch {
			case name == root && errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
				return err
			case d.IsDir() && path.Base(name) == ".kiln":
				return fs.SkipDir // It holds a cluster's keys.
			case hidden && d.IsDir():
				return fs.SkipDir
			case hidden, archive.seen[name]:
				return nil
			}
			// An add-on is read through its links, whose targets the site may lack.
			if info, err := fs.Stat(folder, name); !whole && err == nil && info.Mode().IsRegular() {
				p.warnOfKey(folder, name)
				d = fs.FileInfoToDirEntry(info)
			}
			return archive.add(folder, name, d)
		})
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

type projectTar struct {
	*tar.Writer
	seen map[string]bool
}

func (t projectTar) header(h tar.Header) error {
	t.seen[h.Name] = true
	h.Format, h.ModTime = tar.FormatGNU, time.Unix(0, 0)
	return t.WriteHeader(&h)
}

func (t projectTar) add(folder fs.FS, name string, d fs.DirEntry) error {
	info, err := d.Info()
	switch {
	case err != nil:
		return err
	case d.IsDir():
		return t.header(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755})
	case d.Type() == fs.ModeSymlink:
		target, err := fs.ReadLink(folder, name)
		if err != nil {
			return err
		}
		return t.header(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777})
	case !d.Type().IsRegular():
		return manifests.Inputf("%s is not a file, folder or symlink; move it away", name)
	}
	f, err := folder.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	h := tar.Header{Name: name, Mode: 0o644, Size: info.Size()}
	if info.Mode()&0o100 != 0 {
		h.Mode = 0o755
	}
	if err := t.header(h); err != nil {
		return err
	}
	_, err = io.Copy(t, f)
	return err
}
