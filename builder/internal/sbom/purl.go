package sbom

import (
	"cmp"
	"net/url"
	"path"
	"strings"

	"github.com/kiln/kiln/builder/lock"
)

const debianRelease = "13"

// purl makes a package URL. name may have a namespace before a slash.
func purl(kind, name, version string, qualifiers url.Values) string {
	escape := strings.NewReplacer("%2F", "/", "%3A", ":", "+", "%20").Replace
	s := "pkg:" + kind + "/" + escape(url.QueryEscape(name)) + "@" + escape(url.QueryEscape(version))
	if len(qualifiers) > 0 {
		s += "?" + escape(qualifiers.Encode())
	}
	return s
}

// source returns the name and version of the package that p was built from.
func source(p lock.Package) (name, version string) {
	name, version, _ = strings.Cut(p.Source, " ")
	// A signed kernel's source package holds only signatures. Debian's advisories name the kernel's own.
	if name == "linux-signed-"+p.Arch {
		return "linux", p.Version
	}
	return cmp.Or(name, p.Name), cmp.Or(strings.Trim(version, "()"), p.Version)
}

func packageURL(p lock.Package) string {
	q := url.Values{"arch": {p.Arch}, "distro": {"debian-" + debianRelease}}
	if name, version := source(p); version != p.Version {
		q.Set("upstream", name+"@"+version)
	} else if name != p.Name {
		q.Set("upstream", name)
	}
	return purl("deb", strings.TrimSuffix(p.Archive, "-security")+"/"+p.Name, p.Version, q)
}

func imageURL(ref, digest string) string {
	repository, _, _ := strings.Cut(ref, "@")
	q := url.Values{}
	if colon := strings.LastIndex(repository, ":"); colon > strings.LastIndex(repository, "/") {
		q.Set("tag", repository[colon+1:])
		repository = repository[:colon]
	}
	q.Set("repository_url", repository)
	return purl("oci", path.Base(repository), digest, q)
}
