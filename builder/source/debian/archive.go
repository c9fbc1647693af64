package debian

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/kiln/kiln/builder/source/download"
	"github.com/kiln/kiln/builder/source/meter"
	"github.com/kiln/kiln/manifests"
)

// Archive is Debian, with its updates, its security suite and any extra
// sources, for one architecture.
type Archive struct {
	Download *download.Client
	Mirror   Mirror
	Sources  []manifests.AptSource
	Arch     string
	// Now is what signatures and indexes must be valid at.
	Now time.Time
	// Progress, if set, is told of slow steps, by one goroutine at a time.
	Progress func(string)
	// Count, if set, is told how much of the packages is unpacked, once one of them was not in the cache.
	Count func(meter.Count)

	// keys stand in for Debian's in tests.
	keys []string
}

// suite is one signed index.
type suite struct {
	archive, root, name string
	components          []string
	keys                openpgp.EntityList
	// signer and hint go into errors.
	signer, hint        string
	exact, allowExpired bool
}

// flat is apt's word for a repository without dists/, whose suite is a folder.
func (s suite) flat() bool { return strings.HasSuffix(s.name, "/") }

func (s suite) folder() string {
	if s.flat() {
		return s.root + "/" + strings.TrimLeft(strings.TrimPrefix(s.name, "./"), "/")
	}
	return s.root + "/dists/" + s.name + "/"
}

func (a *Archive) suites() ([]suite, error) {
	armoured := a.keys
	if armoured == nil {
		armoured = readAll(archiveKeys, "keys/*.asc")
	}
	keys, err := readKeys(armoured...)
	if err != nil {
		return nil, err
	}
	own := func(archive, name, setting string) suite {
		return suite{
			archive: archive, root: a.Mirror.root(archive, a.Now), name: name, keys: keys, exact: true, allowExpired: a.Mirror.AllowExpired,
			components: []string{"main", "non-free-firmware"},
			signer:     "Debian's archive keys", hint: fmt.Sprintf("the mirror comes from %s; %s chooses another", a.Mirror.From, setting),
		}
	}
	suites := []suite{
		own(mainArchive, Codename, "KILN_DEBIAN_MIRROR"),
		own(mainArchive, Codename+"-updates", "KILN_DEBIAN_MIRROR"),
		own(securityArchive, Codename+"-security", "KILN_DEBIAN_SECURITY_MIRROR"),
	}
	for _, source := range a.Sources {
		if isDebian(source.Name) {
			return nil, manifests.Inputf("image.debian.sources: the name %q is taken; choose another", source.Name)
		}
		keys, err := readKeys(source.Key)
		if err != nil {
			return nil, manifests.Inputf("image.debian.sources: the key of %s is not an armoured OpenPGP public key (gpg --armor --export writes one): %w", source.Name, err)
		}
		s := suite{
			archive: source.Name, root: strings.TrimRight(source.URL, "/"), name: source.Suite, components: source.Components, keys: keys,
			signer: "the key of the source " + source.Name, hint: "see image.debian.sources", allowExpired: a.Mirror.AllowExpired,
		}
		if len(s.components) == 0 {
			s.components = []string{"main"}
		}
		suites = append(suites, s)
	}
	return suites, nil
}

func isDebian(archive string) bool { return archive == mainArchive || archive == securityArchive }

func (a *Archive) source(name string) (manifests.AptSource, bool) {
	if i := slices.IndexFunc(a.Sources, func(s manifests.AptSource) bool { return s.Name == name }); i >= 0 {
		return a.Sources[i], true
	}
	return manifests.AptSource{}, false
}

func (a *Archive) knows(archive string) bool {
	_, ok := a.source(archive)
	return ok || isDebian(archive)
}

func (a *Archive) say(format string, args ...any) {
	if a.Progress != nil {
		a.Progress(fmt.Sprintf(format, args...))
	}
}
