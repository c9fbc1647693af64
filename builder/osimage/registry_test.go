package osimage

import (
	"reflect"
	"strings"
	"testing"
)

func TestRegistryWords(t *testing.T) {
	want := Install{Disk: "S1", Wipe: true, Registry: Registry{
		Image: "r.example/kiln@sha256:ab", CA: []byte("a\nCA"), Key: []byte("a key"), Login: []byte(`u:p "= w`), PlainHTTP: true,
	}}
	open, hidden := want.RegistryCmdline()
	if got, installer, err := ParseInstall(hidden + strings.Join(open, " ")); err != nil || !installer || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %t, %v", got, installer, err)
	}
	for _, word := range []string{"kiln.install.key=", "kiln.install.key", "kiln.install.login=u:p"} {
		if _, _, err := ParseInstall(strings.Join(append(open, word), " ")); err == nil {
			t.Errorf("%s is taken", word)
		}
		// An image that has such words among its own arguments still boots.
		if _, installer, err := ParseInstall(strings.Join(append(open[1:], word), " ")); installer || err != nil {
			t.Errorf("without kiln.install, %s gives %t, %v", word, installer, err)
		}
	}
}
