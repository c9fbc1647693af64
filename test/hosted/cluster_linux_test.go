//go:build cluster || vm

// Package hosted runs clusters whose control planes host the rendezvous.
package hosted

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kiln/kiln/bootstrap/kube"
	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/test/harness"
)

const (
	header     = "apiVersion: kiln/v1\nname: hosted\n"
	patience   = 4 * time.Minute
	configMaps = "/api/v1/namespaces/default/configmaps"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*harness.Project
	t *testing.T
}

// stage runs a subtest, and reports whether it passed.
func (c cluster) stage(name string, run func(cluster)) bool {
	return c.t.Run(name, func(t *testing.T) {
		in := cluster{c.For(t), t}
		defer func() {
			r := in.Try("status")
			t.Log(r.Stdout, r.Stderr)
		}()
		run(in)
	})
}

// says runs kiln, which must end with that exit code and print that.
func (c cluster) says(code int, text string, args ...string) {
	c.t.Helper()
	r := c.Try(args...)
	if c.t.Logf("kiln %s\n%s%s", strings.Join(args, " "), r.Stderr, r.Stdout); r.Code != code || !strings.Contains(r.Stdout+r.Stderr, text) {
		c.t.Fatalf("got exit %d, want %d with %q", r.Code, code, text)
	}
}

func (c cluster) await(what string, reached func(protocol.Status) bool) (s protocol.Status) {
	c.t.Helper()
	harness.Eventually(c.t, patience, what, func() error {
		r := c.Try("status", "--json")
		if r.Err != nil {
			return r.Err
		}
		if s = harness.Decode[protocol.Status](c.t, r.Stdout); !reached(s) {
			time.Sleep(time.Second)
			return errors.New("not yet")
		}
		return nil
	})
	return s
}

// awaitWhole returns once so many machines have said that they are ready, and the members are on just these.
func (c cluster) awaitWhole(ready int, members ...string) {
	c.t.Helper()
	since := time.Now()
	c.await(fmt.Sprint("members on ", members), func(s protocol.Status) bool {
		return s.Ready == ready && !slices.ContainsFunc(s.Nodes, func(n protocol.NodeStatus) bool { return n.Seen.Before(since) }) && s.Hosting != nil &&
			slices.EqualFunc(s.Hosting.Members, members, func(m protocol.MemberStatus, name string) bool { return m.Name == name && m.Up && !m.Learner })
	})
}

// mark stores something that only this cluster holds, and returns the test that it still does.
func (c cluster) mark() (check func(cluster)) {
	c.t.Helper()
	_, err := kube.Create(c.t.Context(), c.API(), configMaps, json.RawMessage(`{"metadata": {"name": "kept"}}`))
	harness.Must(c.t, err)
	return func(c cluster) {
		c.t.Helper()
		api := c.API()
		harness.Eventually(c.t, time.Minute, "the cluster's data", func() error {
			_, err := api.Raw(c.t.Context(), configMaps+"/kept")
			return err
		})
	}
}

// wantSmall holds each member to 80 MiB, with the pages of its program.
func (c cluster) wantSmall(planes ...string) {
	c.t.Helper()
	for _, name := range planes {
		status := c.Exec(name, "sh", "-c", "cat /proc/$(systemctl show -P MainPID kiln-rendezvous)/status")
		figures := regexp.MustCompile(`(VmHWM|VmRSS|RssAnon):\s*(\d+)`).FindAllStringSubmatch(status, 3)
		for _, figure := range figures {
			kib, _ := strconv.Atoi(figure[2])
			if c.t.Logf("%s: %s %d MiB", name, figure[1], kib>>10); kib > 80<<10 {
				c.t.Error("that is over 80 MiB")
			}
		}
		if len(figures) != 3 {
			c.t.Errorf("%s has no member: %s", name, status)
		}
	}
}
