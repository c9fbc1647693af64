package debian

import "testing"

func TestFixesAreThoseOfTheSecuritySuite(t *testing.T) {
	a := newTestArchive(t, "copied 2", "overtaken 3", "plain 2", "fixed 1")
	a.publish(securitySuite, "copied 2", "overtaken 2", "fixed 1+deb13u1")
	fixes, err := a.Fixes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for move, want := range map[[3]string]bool{
		{"fixed", "1", "1+deb13u1"}: true,
		{"copied", "1", "2"}:        true,
		{"overtaken", "1", "3"}:     true,
		{"overtaken", "2", "3"}:     false,
		{"fixed", "0.9", "1"}:       false,
		{"plain", "1", "2"}:         false,
	} {
		if got := fixes.Between(move[0], move[1], move[2]); got != want {
			t.Errorf("%q: got %t", move, got)
		}
	}
}
