package manifests

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
)

const topLevel = "the top level"

// home is a place where a key is known, with the key's type there.
type home struct {
	place keyPath
	t     reflect.Type
}

// section matches the places that gather unrelated settings. Any other describes one thing, such as a file or a disk.
var section = regexp.MustCompile("^(|\x00.image|\x00.cluster(\x00.node)?|\x00.(roles|nodes)\x00[^\x00]*)$")

// everydayKeys mean something else wherever they stand.
var everydayKeys = strings.Fields("address args config content default directory enabled env file host id key mode name options path port size source target url urls version")

// likelyHomes lists the places for which an entry that is unknown at p was probably meant.
// That its key is known elsewhere is not enough: a file's source is not the image's.
func likelyHomes(e entry, p keyPath) (places []string) {
	for _, h := range homesOf(e.key, reflect.TypeFor[Manifest](), "") {
		trial := decoder{report: newReport(""), trial: true}
		trial.decode(reflect.New(h.t).Elem(), e.value, "", e.at)
		// Only a key of several words, such as sshKeys, says by itself what it is about.
		distinct := e.key != strings.ToLower(e.key)
		everyday := slices.Contains(everydayKeys, e.key)
		switch {
		case len(trial.problems) > 0:
		case h.place == "" && (e.value.kind == kindMap || distinct || p == pathOf("image") || p == pathOf("cluster")):
			return []string{topLevel}
		case h.place != "" && (distinct || !everyday && (section.MatchString(string(p)) || strings.HasPrefix(string(h.place), string(p)+"\x00"))):
			places = append(places, h.place.String())
		}
	}
	return places
}

// homesOf lists the places below p where a key is known.
func homesOf(key string, t reflect.Type, p keyPath) (homes []home) {
	switch {
	case shapeOf(t) == kindScalar:
		return nil
	case t.Kind() == reflect.Slice:
		return homesOf(key, t.Elem(), p)
	case t.Kind() == reflect.Map:
		return homesOf(key, t.Elem(), p.key("NAME"))
	}
	for _, f := range fields(t) {
		if f.key == key {
			homes = append(homes, home{p, f.Type})
		}
		homes = append(homes, homesOf(key, f.Type, p.key(f.key))...)
	}
	return homes
}
