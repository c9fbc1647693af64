package networkd

import (
	"errors"
	"os"
	"slices"
	"testing"

	"github.com/kiln/kiln/bootstrap/internal/host"
)

func TestTheRunningTimeDaemonGetsTheServers(t *testing.T) {
	for name, c := range map[string]struct {
		masked                       bool
		chronyConf, unit, path, text string
		err                          error
	}{
		"timesyncd":        {false, "", timesyncd, timesyncdConf, "[Time]\nNTP=a b\n", nil},
		"chrony":           {true, "sourcedir /etc/chrony/sources.d\n", "chrony.service", chronySources, "server a iburst\nserver b iburst\n", nil},
		"a deaf chrony":    {masked: true, chronyConf: "server c\n", err: ErrUnheard},
		"some other clock": {masked: true, err: ErrUnheard},
	} {
		t.Run(name, func(t *testing.T) {
			var restarted []string
			m := clock{t.TempDir(), func(args ...string) ([]byte, error) {
				if args[0] == "systemctl" {
					restarted = append(restarted, args[len(args)-1])
				}
				return []byte(c.chronyConf), nil
			}}
			if c.chronyConf != "" {
				_, _ = host.WriteFile(m.root+chronyd, nil, 0o755)
			}
			if c.masked {
				_ = os.MkdirAll(m.root+"/etc/systemd/system", 0o755)
				_ = os.Symlink(os.DevNull, m.root+"/etc/systemd/system/"+timesyncd)
			}
			if err := m.set(nil); err != nil || restarted != nil {
				t.Fatalf("with no servers: %v, restarted %v", err, restarted)
			}
			if err := errors.Join(m.set([]string{"a", "b"}), m.set([]string{"a", "b"})); !errors.Is(err, c.err) {
				t.Fatalf("got %v, want %v", err, c.err)
			}
			if c.err != nil {
				return
			}
			if text, _ := os.ReadFile(m.root + c.path); string(text) != c.text || !slices.Equal(restarted, []string{c.unit}) {
				t.Errorf("wrote %q and restarted %v", text, restarted)
			}
			err := m.set(nil)
			if text, _ := os.ReadFile(m.root + c.path); err != nil || string(text) == c.text || len(restarted) != 2 {
				t.Errorf("after taking them away: %v, %q, restarted %v", err, text, restarted)
			}
		})
	}
}
