package debian

import (
	"cmp"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// aptEntry is one suite of one archive in the host's apt sources.
type aptEntry struct {
	uri, suite, signedBy string
	components           []string
	allowExpired         bool
}

var (
	debianSuite = regexp.MustCompile(`^(buster|bullseye|bookworm|trixie|forky|duke|sid|(old)*stable|testing|unstable)(-updates|-security|/updates)?$`)
	noExpiry    = regexp.MustCompile(`(?im)^\s*Acquire::Check-Valid-Until\s+"?(false|no|0)"?\s*;`)
	oneLine     = regexp.MustCompile(`^\s*deb\s+(?:\[([^\]]*)\]\s*)?(\S+)\s+(\S+)(.*)`)
	comment     = regexp.MustCompile(`(?m)^#.*\n?`)
)

// hostMirror returns the mirror that the host's apt uses, whichever release of
// Debian it runs, or a Mirror without Main.
func hostMirror(host fs.FS) Mirror {
	m := Mirror{From: "the host's apt sources"}
	entries := readAptSources(host)
	for _, e := range entries {
		uri := e.address(host)
		if !e.isDebian(entries) || !usable(uri) {
			continue
		}
		m.AllowExpired = m.AllowExpired || e.allowExpired
		if strings.HasSuffix(e.suite, "-security") || strings.HasSuffix(e.suite, "/updates") {
			m.Security = cmp.Or(m.Security, uri)
		} else {
			m.Main = cmp.Or(m.Main, uri)
		}
	}
	// Whoever told apt that this mirror may lag has said so for Kiln too.
	for _, text := range readAll(host, "etc/apt/apt.conf", "etc/apt/apt.conf.d/*") {
		m.AllowExpired = m.AllowExpired || noExpiry.MatchString(text)
	}
	return m
}

// isDebian tells Debian's archive from a vendor's, which often has the same
// suite and component.
func (e aptEntry) isDebian(all []aptEntry) bool {
	if !debianSuite.MatchString(e.suite) || !slices.Contains(e.components, "main") {
		return false
	}
	if e.signedBy != "" {
		return strings.Contains(e.signedBy, "debian-archive-")
	}
	hasUpdates := slices.ContainsFunc(all, func(o aptEntry) bool { return o.uri == e.uri && strings.HasSuffix(o.suite, "-updates") })
	return hasUpdates || strings.HasSuffix(e.suite, "-security") || strings.TrimSuffix(path.Base(e.uri), ".list") == mainArchive
}

// address follows mirror+file:, which Debian's cloud images use, to its first line.
func (e aptEntry) address(host fs.FS) string {
	list, ok := strings.CutPrefix(e.uri, "mirror+file:")
	if !ok {
		return e.uri
	}
	text, _ := fs.ReadFile(host, strings.TrimLeft(list, "/"))
	if words := strings.Fields(comment.ReplaceAllString(string(text), "")); len(words) > 0 {
		return words[0]
	}
	return ""
}

func readAll(host fs.FS, patterns ...string) (texts []string) {
	for _, pattern := range patterns {
		names, _ := fs.Glob(host, pattern)
		for _, name := range names {
			if b, err := fs.ReadFile(host, name); err == nil {
				texts = append(texts, string(b))
			}
		}
	}
	return texts
}

func readAptSources(host fs.FS) (entries []aptEntry) {
	for _, text := range readAll(host, "etc/apt/sources.list", "etc/apt/sources.list.d/*.list") {
		entries = append(entries, parseOneLine(text)...)
	}
	for _, text := range readAll(host, "etc/apt/sources.list.d/*.sources") {
		entries = append(entries, parseDeb822(text)...)
	}
	return entries
}

func parseOneLine(text string) (entries []aptEntry) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		m := oneLine.FindStringSubmatch(line)
		if m == nil {
			continue
		}
		e := aptEntry{uri: m[2], suite: m[3], components: strings.Fields(m[4])}
		for option := range strings.FieldsSeq(m[1]) {
			if key, ok := strings.CutPrefix(option, "signed-by="); ok {
				e.signedBy = key
			}
			e.allowExpired = e.allowExpired || option == "check-valid-until=no"
		}
		entries = append(entries, e)
	}
	return entries
}

func parseDeb822(text string) (entries []aptEntry) {
	for p := range paragraphs(comment.ReplaceAllString(text, "")) {
		if !slices.Contains(strings.Fields(p.get("Types")), "deb") || strings.EqualFold(p.get("Enabled"), "no") {
			continue
		}
		for uri := range strings.FieldsSeq(p.get("URIs")) {
			for suite := range strings.FieldsSeq(p.get("Suites")) {
				entries = append(entries, aptEntry{uri, suite, p.get("Signed-By"), strings.Fields(p.get("Components")), p.get("Check-Valid-Until") == "no"})
			}
		}
	}
	return entries
}
