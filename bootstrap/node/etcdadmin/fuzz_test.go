package etcdadmin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzAnswers has etcdctl print anything. While no machine is lost, a joining one may remove only its own old member.
func FuzzAnswers(f *testing.F) {
	const self, other = `{"ID":1,"peerURLs":["https://a:2380"],"clientURLs":["https://a:2379"]}`, `{"ID":2,"peerURLs":["https://b:2380"],"clientURLs":["https://b:2379"]}`
	f.Add(`{"members":[`+self+`,`+other+`]}`, `[{"Status":{"leader":1}}]`)
	f.Add(`{"members":[`+other+`,{"ID":1,"peerURLs":["https://a:2380"],"isLearner":true}]}`, `[]`)
	f.Add(`{"members":[`+other+`,{"ID":3}]}`, `null`)
	f.Add(`Error`, ``)

	const etcdctl = `#!/bin/sh
case "$*" in
*"member list"*) cat "$0.members" ;;
*"endpoint status"*) cat "$0.status" ;;
*"member remove"*) echo "$*" >>"$0.removed" ;;
esac
`
	dir := f.TempDir()
	program := filepath.Join(dir, "etcdctl")
	if err := os.WriteFile(program, []byte(etcdctl), 0o700); err != nil {
		f.Fatal(err)
	}
	f.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	f.Fuzz(func(t *testing.T, members, status string) {
		for suffix, text := range map[string]string{".members": members, ".status": status, ".removed": ""} {
			if err := os.WriteFile(program+suffix, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		c, m := Client{}, Member{"a", "https://a:2380"}
		_, _ = c.Promote(t.Context(), m.PeerURL), c.StandDown(t.Context(), m.PeerURL)
		initial, err := c.Admit(t.Context(), m, func(string) bool { return false })
		if err == nil && !strings.HasPrefix(initial, "a=https://a:2380") {
			t.Errorf("it would start with %q", initial)
		}
		if removed, err := os.ReadFile(program + ".removed"); err != nil || strings.Count(string(removed), "\n") > 1 {
			t.Errorf("removed %q, %v", removed, err)
		}
	})
}
