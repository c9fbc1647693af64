package debian

import (
	"cmp"
	"io/fs"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/manifests"
)

const (
	snapshotRoot = "https://snapshot.debian.org/archive"
	// snapshotWord chooses the snapshot archive where a mirror's URL could stand.
	snapshotWord = "snapshot"
	stampLayout  = "20060102T150405Z"
)

// Mirror is where Debian's archives are read from.
type Mirror struct {
	// Main and Security are the archives' roots.
	Main, Security string
	// Dated is set for a snapshot archive, where a time follows the root.
	Dated bool
	// From says what chose the mirror.
	From string
	// AllowExpired accepts indexes past their Valid-Until, as a frozen mirror's are.
	AllowExpired bool
}

// MirrorChoice holds everything that can name a mirror, the strongest first.
type MirrorChoice struct {
	Flag     string
	Getenv   func(string) string
	Manifest manifests.Debian
	// Host is the build machine's root, for its apt sources.
	Host fs.FS
}

// ChooseMirror picks one mirror, and contacts none.
func ChooseMirror(c MirrorChoice) (Mirror, error) {
	var m Mirror
	switch env := c.Getenv("KILN_DEBIAN_MIRROR"); {
	case c.Flag != "":
		m = Mirror{Main: c.Flag, From: "--debian-mirror"}
	case env != "":
		m = Mirror{Main: env, From: "KILN_DEBIAN_MIRROR"}
	case c.Manifest.Mirror != "":
		m = Mirror{Main: c.Manifest.Mirror, Security: c.Manifest.SecurityMirror, From: "image.debian.mirror"}
	default:
		if m = hostMirror(c.Host); m.Main == "" {
			m = Mirror{Main: snapshotWord, From: "the default"}
		}
		m.Security = cmp.Or(c.Manifest.SecurityMirror, m.Security)
	}
	m.AllowExpired = m.AllowExpired || c.Getenv("KILN_DEBIAN_ALLOW_EXPIRED") == "1"
	if m.Main == snapshotWord {
		m.Main, m.Security, m.Dated = snapshotRoot+"/"+mainArchive, snapshotRoot+"/"+securityArchive, true
		return m, nil
	}
	m.Main = strings.TrimRight(m.Main, "/")
	m.Security = strings.TrimRight(cmp.Or(c.Getenv("KILN_DEBIAN_SECURITY_MIRROR"), m.Security, securityBeside(m.Main)), "/")
	for _, address := range []string{m.Main, m.Security} {
		if !usable(address) {
			return Mirror{}, manifests.Inputf("the Debian mirror %q (from %s) must be an https://, http:// or file:// URL, or the word %q",
				download.Redact(address), m.From, snapshotWord)
		}
	}
	return m, nil
}

func usable(address string) bool {
	u, err := url.Parse(address)
	return err == nil && ((u.Scheme == "http" || u.Scheme == "https") && u.Host != "" || u.Scheme == "file" && u.Path != "")
}

// securityBeside follows the custom that .../debian has .../debian-security
// beside it. A mirror laid out otherwise is expected to hold all the suites.
func securityBeside(main string) string {
	parts := strings.Split(main, "/")
	for i, part := range slices.Backward(parts) {
		if part == mainArchive && (i > 2 || parts[0] == "file:") {
			parts[i] = securityArchive
			break
		}
	}
	return strings.Join(parts, "/")
}

// root returns the URL of one of Debian's archives as it was at a time.
func (m Mirror) root(archive string, at time.Time) string {
	root := m.Main
	if archive == securityArchive {
		root = m.Security
	}
	if m.Dated {
		root += "/" + at.UTC().Format(stampLayout)
	}
	return root
}
