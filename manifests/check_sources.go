package manifests

import (
	"crypto/x509"
	"encoding/pem"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

var (
	componentNames   = []string{"kubernetes", "containerd", "etcd", "coredns", "crictl", "cni-plugins", "runc", "kiln-boot"}
	componentVersion = regexp.MustCompile(`^\d{1,4}\.\d{1,4}\.\d{1,4}(-[0-9A-Za-z.-]{1,64})?$`)
	checksum         = regexp.MustCompile(`^[0-9a-f]{64}$`)
	aptWord          = regexp.MustCompile(`^\w[\w.+~-]*(/\w[\w.+~-]*)*$`)
)

func (img *Image) checkSources(r *report, p keyPath) {
	checkChoice(r, p.key("source"), img.Source, "a source", SourceGo, SourceUpstream)
	r.checkURL(p.key("upstream", "files"), img.Upstream.Files)
	if registry := img.Upstream.Registry; registry != "" {
		if _, err := name.NewRepository(registry+"/pause", name.StrictValidation); err != nil || strings.Contains(registry+"/", "//") {
			r.fail(p.key("upstream", "registry"), "%s is not HOST or HOST/PATH; write it like registry.example.com/k8s", quote(registry))
		}
	}
	if img.Upstream != (Upstream{}) && img.Source == SourceGo && r.sound(p.key("source"), p.key("upstream")) {
		r.fail(p.key("upstream"), "has no effect with source go; set source to upstream, or remove it")
	}
	for _, component := range sortedKeys(img.Components) {
		img.Components[component].check(r, component, p.key("components", component))
	}
	checkList(r, p.key("layers"), img.Layers, r.checkLayer)
	checkList(r, p.key("preload"), img.Preload, r.checkReference)
	checkList(r, p.key("caCertificates"), img.CACertificates, r.checkCertificates)
	if img.Debian.Mirror != "snapshot" {
		r.checkURL(p.key("debian", "mirror"), img.Debian.Mirror)
	}
	r.checkURL(p.key("debian", "securityMirror"), img.Debian.SecurityMirror)
	img.Debian.checkSources(r, p.key("debian", "sources"))
}

func (c Replacement) check(r *report, component string, p keyPath) {
	if !slices.Contains(componentNames, component) {
		r.failKey(p, "is not a component; %s", suggest(component, componentNames))
		return
	}
	if c.Artifact != (Artifact{}) {
		c.Artifact.check(r, p)
	}
	arches := []string{"amd64", "arm64"}
	for _, arch := range sortedKeys(c.Arch) {
		if !slices.Contains(arches, arch) {
			r.failKey(p.key("arch", arch), "is not an architecture; use %s", either(arches))
		}
		c.Arch[arch].check(r, p.key("arch", arch))
	}
	version, replaced := p.key("version"), c.Artifact != (Artifact{}) || len(c.Arch) > 0
	switch {
	case component == "kubernetes" && c.Version != "":
		r.fail(version, "is image.kubernetes; set it there")
	case c.Version != "" && !componentVersion.MatchString(c.Version):
		r.fail(version, "%s is not a full version; write it like 2.3.7", quote(c.Version))
	case !r.sound(p):
	case !replaced && c.Version == "":
		r.failKey(p, "changes nothing; give it a version, url, file or oci, or remove it")
	case !replaced && (component == "runc" || component == "kiln-boot"):
		r.fail(version, "%s does not come from image.source, so a version alone cannot pick it; add url, file or oci", component)
	case c.Version == "" && component != "kubernetes":
		r.fail(version, "is required beside url, file or oci, for the lock and the checks of what fits together; add it")
	}
}

func (a Artifact) check(r *report, p keyPath) {
	r.checkURL(p.key("url"), a.URL)
	if a.OCI != "" {
		r.checkReference(p.key("oci"), a.OCI)
	}
	if a.SHA256 != "" && !checksum.MatchString(a.SHA256) {
		r.fail(p.key("sha256"), "%s is not a checksum; write the 64 hex digits that sha256sum prints", quote(a.SHA256))
	}
	places := slices.DeleteFunc([]string{a.URL, a.File, a.OCI}, func(s string) bool { return s == "" })
	switch {
	case !r.sound(p):
	case len(places) != 1:
		r.failKey(p, "needs exactly one of url, file and oci, and has %d; give one", len(places))
	case a.OCI != "" && a.SHA256 != "":
		r.fail(p.key("sha256"), "has no effect beside oci; remove it, or end the reference with @sha256:DIGEST")
	case a.OCI == "" && a.SHA256 == "":
		r.fail(p.key("sha256"), "is required beside url or file; add what sha256sum prints for it")
	}
}

func (r *report) checkLayer(p keyPath, layer string) {
	switch KindOfLayer(layer) {
	case LayerFolder:
		if strings.ContainsFunc(layer, unprintable) {
			r.fail(p, "%s has a character that cannot be printed; remove it", quote(layer))
		}
	case LayerOCI:
		// Without this, layers/mine would be looked for on Docker Hub.
		if host, _, _ := strings.Cut(layer, "/"); !strings.ContainsAny(host, ".:") && host != "localhost" {
			r.fail(p, "%s names no registry; write %s for a folder, or begin with the registry's host", quote(layer), quote("./"+path.Clean(layer)))
		}
		r.checkReference(p, layer)
	default:
		if !slices.Contains(OptionalLayers(), layer) {
			remedy := suggest(layer, OptionalLayers())
			if closest(layer, OptionalLayers()) == "" {
				remedy += ", or begin a folder's path with ./"
			}
			r.fail(p, "%s is not a built-in layer; %s", quote(layer), remedy)
		}
	}
}

func (r *report) checkReference(p keyPath, ref string) {
	if _, err := name.ParseReference(ref); err != nil || strings.Contains(ref, "://") {
		r.fail(p, "%s is not an image reference; write it like registry.example.com/team/app:1.2", quote(ref))
	}
}

// checkURL passes an empty text, and never repeats a URL, which may hold a password.
func (r *report) checkURL(p keyPath, text string) {
	switch u, err := url.Parse(text); {
	case text == "":
	case err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && !strings.Contains(text, " "):
	case err == nil && u.Scheme == "file" && u.Host == "" && path.IsAbs(u.Path):
	default:
		r.fail(p, "is not an http, https or file URL; write it like https://mirror.example.com/path or file:///srv/mirror")
	}
}

const privateKeyInImage = "holds a private key, which must never reach a manifest or an image; remove it and give the public part"

func (r *report) checkCertificates(p keyPath, text string) {
	if strings.Contains(text, "PRIVATE KEY") {
		r.fail(p, privateKeyInImage)
	}
	found := 0
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			r.fail(p, "PEM block %d is not a certificate (%v); paste the CA's certificate again", found+1, err)
		}
		found++
	}
	// pem.Decode skips a damaged block without a word.
	if found == 0 || found != strings.Count(text, "-----BEGIN") {
		r.fail(p, "is not whole certificates in PEM; paste them from BEGIN to END as a block after |, not a file's name")
	}
}

func (d Debian) checkSources(r *report, list keyPath) {
	seen := map[string]bool{}
	for i, s := range d.Sources {
		p := list.index(i)
		for _, key := range []string{"name", "url", "suite", "key"} {
			if !r.given(p.key(key)) || key == "url" && s.URL == "" {
				r.fail(p.key(key), "%s is required; an apt source has a name, a url, a suite and a key", key)
			}
		}
		switch {
		case !dnsLabel.MatchString(s.Name):
			r.fail(p.key("name"), "%s cannot name a source; use lower-case letters, digits and dashes", quote(s.Name))
		case seen[s.Name]:
			r.fail(p.key("name"), "another source is called %s; rename one", s.Name)
		}
		seen[s.Name] = true
		r.checkURL(p.key("url"), s.URL)
		if s.flat() && len(s.Components) > 0 {
			r.fail(p.key("components"), "a flat repository, whose suite ends in /, has no components; remove them")
		}
		if !aptWord.MatchString(strings.TrimSuffix(strings.TrimPrefix(s.Suite, "./"), "/")) && s.Suite != "/" && s.Suite != "./" {
			r.fail(p.key("suite"), "%s is not a suite; write the name of a folder in the repository's dists, such as trixie", quote(s.Suite))
		}
		checkList(r, p.key("components"), s.Components, func(p keyPath, component string) {
			if !aptWord.MatchString(component) {
				r.fail(p, "%s is not a component; give one name an item, such as main", quote(component))
			}
		})
		switch {
		case strings.Contains(s.Key, "PRIVATE KEY"):
			r.fail(p.key("key"), privateKeyInImage)
		case !strings.Contains(s.Key, "-----BEGIN PGP PUBLIC KEY BLOCK-----\n") || !strings.Contains(s.Key, "\n-----END PGP PUBLIC KEY BLOCK-----"):
			r.fail(p.key("key"), "is not an OpenPGP public key; paste what gpg --export --armor prints as a block after |")
		}
	}
}
