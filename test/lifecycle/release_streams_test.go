//go:build cluster

package lifecycle

import (
	"fmt"
	"strings"

	"github.com/kiln/kiln/builder/osimage"
	"github.com/kiln/kiln/test/harness"
)

const (
	lastWorker = "worker-2"
	streams    = "/api/v1/namespaces/streams"
	// A source counts for as long as a connection lasts, and a sink says when one ends.
	streamSource = `mkdir -p /www/cgi-bin; printf '#!/bin/sh\necho; echo; for i in $$(seq 9999); do echo $i; sleep 0.5; done' > /www/cgi-bin/count; chmod +x /www/cgi-bin/count; httpd -f -p 8080 -h /www`
	streamSink   = `while :; do wget -q -O - http://source.streams.svc.cluster.local.:8080/cgi-bin/count; echo ended; sleep 1; done`
)

func (c cluster) streamPod(name, node, script string) {
	c.create(streams+"/pods", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"app": %[1]q}}, "spec": {"nodeName": %q, "terminationGracePeriodSeconds": 0,
		"containers": [{"name": "main", "image": %q, "command": ["sh", "-c", %q]}]}}`, name, node, osimage.ProbeRef, script))
}

// upgradeUnderStreams goes one machine at a time, while connections through a Service last between the other two.
func upgradeUnderStreams(c cluster, upgrade ...string) {
	c.create("/api/v1/namespaces", `{"metadata": {"name": "streams"}}`)
	c.create(streams+"/services", `{"metadata": {"name": "source"}, "spec": {"selector": {"app": "source"}, "ports": [{"port": 8080}]}}`)
	c.streamPod("source", lastWorker, streamSource)

	betweenOld := c.holdStream("old", theWorker)
	c.Run(append(upgrade, "--only", firstPlane)...)
	betweenOld()

	newToOld := c.holdStream("new", firstPlane)
	c.Run(append(upgrade, "--only", theWorker)...)
	newToOld()

	harness.Must(c.t, c.API().Delete(c.t.Context(), streams))
	c.says("3 of 3 machines run", upgrade...)
}

// holdStream opens one connection from a node to the source. What it returns fails unless that connection still carries data.
func (c cluster) holdStream(name, node string) func() {
	c.streamPod(name, node, streamSink)
	log := streams + "/pods/" + name + "/log"
	c.awaitText(log, "\n2\n")
	sinceFirst := func() string {
		c.awaitText(log, "\n2\n")
		text, err := c.API().Raw(c.t.Context(), log)
		harness.Must(c.t, err)
		_, stream, _ := strings.Cut(string(text), "\n1\n")
		return stream
	}
	return func() {
		c.awaitText(log, fmt.Sprintf("\n%d\n", strings.Count(sinceFirst(), "\n")+4))
		if stream := sinceFirst(); strings.Contains(stream, "ended") {
			c.t.Errorf("the connection from %s broke:\n%s", node, stream)
		}
	}
}
