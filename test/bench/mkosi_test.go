//go:build bench && linux

package bench

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kiln/kiln/builder/source/debian"
	"github.com/kiln/kiln/test/harness"
	"github.com/kiln/kiln/test/need"
)

const (
	suite = "trixie"
	tools = "mkosi,systemd,systemd-repart,systemd-ukify,systemd-boot-efi,erofs-utils,dosfstools,mtools,cpio,zstd,kmod,ca-certificates"
)

// mkosi is a project of mkosi's with the content of one of Kiln's images.
type mkosi struct {
	// dir is the project. Files below its mkosi.extra go into the image.
	dir string
	// home outlasts the run. It holds the Debian that mkosi runs in, and the packages that it has downloaded.
	home string
}

// newMkosi takes the packages, the programs and the container images from a project that has been built.
func newMkosi(t *testing.T, p *harness.Project) mkosi {
	need.Root(t)
	mirror, err := debian.ChooseMirror(debian.MirrorChoice{Getenv: os.Getenv, Host: os.DirFS("/")})
	harness.Must(t, err)
	if mirror.Dated {
		need.Missing(t, "apt knows no Debian mirror here; set KILN_DEBIAN_MIRROR")
	}
	m := mkosi{dir: t.TempDir(), home: filepath.Join(userCache(t), "kiln-bench")}
	m.install(t, mirror)

	roots, err := filepath.Glob(p.Path("out", "*.root.squashfs"))
	harness.Must(t, err)
	extra := filepath.Join(m.dir, "mkosi.extra")
	timed(t, exec.CommandContext(t.Context(), need.Tool(t, "unsquashfs"), "-d", extra, roots[0], "usr/share/kiln", "usr/lib/cni",
		"usr/bin/containerd*", "usr/bin/ctr", "usr/bin/crictl", "usr/bin/etcd*", "usr/bin/kube*", "usr/bin/kiln-boot"))
	linkEqualFiles(t, extra)
	status, err := os.ReadFile(filepath.Join(extra, "usr/share/kiln/dpkg-status"))
	harness.Must(t, err)
	packages := "[Content]\n"
	for _, name := range regexp.MustCompile(`(?m)^Package: (.*)`).FindAllSubmatch(status, -1) {
		packages += fmt.Sprintf("Packages=%s\n", name[1])
	}
	// mkosi's own list would add other archives than the mirror's.
	const source = "Types: deb\nURIs: %s\nSuites: %s\nComponents: main\nCheck-Valid-Until: %t\nSigned-By: /usr/share/keyrings/debian-archive-keyring.gpg\n\n"
	harness.Must(t, os.CopyFS(m.dir, os.DirFS("testdata/mkosi")))
	write(t, filepath.Join(m.dir, "mkosi.conf.d/packages.conf"), packages)
	write(t, filepath.Join(m.dir, "mkosi.sandbox/etc/apt/sources.list.d/mkosi.sources"),
		fmt.Sprintf(source, mirror.Main, suite, !mirror.AllowExpired)+fmt.Sprintf(source, mirror.Security, suite+"-security", !mirror.AllowExpired))
	return m
}

// install makes a Debian 13 with mkosi in it, since the host's release may have none or an old one.
func (m mkosi) install(t *testing.T, mirror debian.Mirror) {
	tree := filepath.Join(m.home, "tools")
	if _, err := os.Stat(tree); err == nil {
		return
	}
	harness.Must(t, errors.Join(os.RemoveAll(tree+".new"), os.MkdirAll(filepath.Join(m.home, "packages"), 0o755)))
	timed(t, exec.CommandContext(t.Context(), need.Tool(t, "unshare"), "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc",
		need.Tool(t, "mmdebstrap"), "--mode=root", "--variant=apt", "--include="+tools, "--dpkgopt=force-unsafe-io",
		fmt.Sprintf(`--aptopt=Acquire::Check-Valid-Until "%t"`, !mirror.AllowExpired), suite, tree+".new", "deb "+mirror.Main+" "+suite+" main"))
	harness.Must(t, os.Rename(tree+".new", tree))
}

// build brings the disk up to date, and returns its path. It is raw.
func (m mkosi) build(t *testing.T) (disk string, s sample) {
	cmd := exec.CommandContext(t.Context(), need.Tool(t, "unshare"),
		"--mount", "--pid", "--fork", "--kill-child", "--uts", "--ipc", "sh", "enter.sh", m.home, m.dir, "--force", "build")
	cmd.Dir = m.dir
	return filepath.Join(m.dir, "out/image.raw"), timed(t, cmd)
}

// downloaded says whether an earlier build has left its packages.
func (m mkosi) downloaded() (found bool) {
	_ = filepath.WalkDir(filepath.Join(m.home, "packages"), func(path string, _ fs.DirEntry, _ error) error {
		found = found || strings.HasPrefix(filepath.Base(path), "linux-image-")
		return nil
	})
	return found
}

// forget leaves the downloaded packages and nothing else of earlier builds.
func (m mkosi) forget(t *testing.T) {
	harness.Must(t, errors.Join(os.RemoveAll(filepath.Join(m.dir, "cache")), os.RemoveAll(filepath.Join(m.dir, "out"))))
}

// linkEqualFiles lets mkosi store a program once for the host and the container images, as Kiln does.
func linkEqualFiles(t *testing.T, dir string) {
	first := map[string]string{}
	harness.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() {
			return err
		}
		sum := harness.SHA256(t, path)
		if first[sum] == "" {
			first[sum] = path
			return nil
		}
		return errors.Join(os.Remove(path), os.Link(first[sum], path))
	}))
}

func write(t *testing.T, path, text string) {
	harness.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
}

func userCache(t *testing.T) string {
	dir, err := os.UserCacheDir()
	harness.Must(t, err)
	return dir
}
