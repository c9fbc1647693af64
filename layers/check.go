package layers

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"

	"github.com/kiln/kiln/layers/tree"
)

// rule is what a kind of value must look like.
type rule struct {
	ok   func(string) bool
	what string
}

func matching(pattern, what string) rule { return rule{regexp.MustCompile(pattern).MatchString, what} }

const account = `[a-zA-Z_][a-zA-Z0-9_-]{0,30}`

var (
	layerName   = matching(`^[\pL\pN][\pL\pN ._+-]{0,62}$`, "a name of letters, digits, dots and dashes")
	packageName = matching(`^[a-z0-9]([a-z0-9+.-]|\$\{arch\})+$`, "the name of a Debian package")
	accountName = matching(`^`+account+`$`, "the name of a user or group")
	owner       = matching(`^`+account+`(:`+account+`)?$`, `"user" or "user:group", by name`)
	unitName    = matching(`^[a-zA-Z0-9:_.\\-]+(@[a-zA-Z0-9:_.\\-]*)?\.(service|socket|timer|target|path|mount|automount|swap|slice)$`,
		"a systemd unit's full name, such as chrony.service")
	// A field of passwd and of sysusers.d, which has quoting and specifiers of its own.
	accountPath  = matching(`^(/[a-zA-Z0-9._+/-]*)?$`, "an absolute path of letters, digits, dots and dashes")
	architecture = matching(`^(amd64|arm64)$`, "amd64 or arm64")
	cleanPath    = rule{isCleanPath, "an absolute path without . or .. or a final slash"}
	pattern      = rule{isPattern, "a valid pattern"}
	pathPattern  = rule{func(s string) bool { return isCleanPath(s) && isPattern(s) }, "a pattern for absolute paths"}
)

func isCleanPath(s string) bool { return path.IsAbs(s) && path.Clean(s) == s && s != "/" }

func isPattern(s string) bool {
	_, err := path.Match(s, "")
	return err == nil && s != ""
}

func keys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// check returns every problem that shows without looking at other layers.
func (l Layer) check() (problems []string) {
	need := func(key string, r rule, values ...string) {
		for _, v := range values {
			if !r.ok(v) {
				problems = append(problems, fmt.Sprintf("%s: %.80q is not %s", key, v, r.what))
			}
		}
	}
	// 65534 is nobody, and the numbers above it mean "no one" to one interface or another.
	needID := func(key, name string, id uint32) {
		need(key, accountName, name)
		if id == 0 || id >= 65534 {
			problems = append(problems, fmt.Sprintf("%s: %.40s needs an id from 1 to 65533; a fixed one keeps its files its own across images", key, name))
		}
	}
	need("name", layerName, l.Name)
	need("replaces", layerName, l.Replaces...)
	need("packages", packageName, l.Packages...)
	for _, arch := range keys(l.PackagesFor) {
		need("packagesFor", architecture, arch)
		need("packagesFor", packageName, l.PackagesFor[arch]...)
	}
	for _, name := range keys(l.Without) {
		need("without", pattern, append([]string{name}, l.Without[name]...)...)
	}
	need("covers", pattern, l.Covers...)
	need("completes", pattern, l.Completes...)
	need("drop", pathPattern, l.Drop...)
	for _, name := range keys(l.Groups) {
		needID("groups", name, l.Groups[name])
	}
	for _, u := range l.Users {
		needID("users", u.Name, u.ID)
		need("users", accountPath, u.Home, u.Shell)
		need("users", accountName, u.Groups...)
	}
	need("folders", cleanPath, l.Folders...)
	for _, name := range keys(l.Copies) {
		need("copies", cleanPath, name, l.Copies[name])
	}
	for _, name := range keys(l.Links) {
		need("links", cleanPath, name)
		if err := tree.CheckLink(name, l.Links[name]); err != nil {
			problems = append(problems, fmt.Sprintf("links: %s: %v", name, err))
		}
	}
	need("modes", cleanPath, keys(l.Modes)...)
	for _, name := range keys(l.Owners) {
		need("owners", cleanPath, name)
		need("owners", owner, l.Owners[name])
	}
	need("enable", unitName, l.Enable...)
	need("mask", unitName, l.Mask...)
	return problems
}
