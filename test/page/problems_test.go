//go:build e2e

package page

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kiln/kiln/bootstrap/protocol"
)

func TestEachKindOfProblem(t *testing.T) {
	t.Parallel()
	s, b := newSite(t, 1, "2m", "{control-plane: {count: 1}, worker: {count: 4}}"), newBrowser(t)
	nodes := s.form(4)
	link, _ := s.relay()
	b.open(link)
	b.is("document.title", "harbour: running · Kiln")
	complain := func(i int, image string, problems ...protocol.Problem) {
		report := s.ready(image, i == 0)
		report.Problems, report.Etcd = problems, protocol.EtcdMember{Size: 900 << 20, Quota: 1000 << 20}
		nodes[i].say(report)
	}

	adrift := protocol.Problem{Kind: protocol.ProblemClock, Notice: true, Message: "no time server keeps its clock", Remedy: "set cluster.node.network.timeServers"}
	complain(1, oldImage, adrift)
	complain(2, newImage, adrift)
	b.shows("#problems", "Notices", "worker-1, worker-2: no time server", "run 2 images", newImage[:12]+" on worker-2")
	b.is("document.title", "harbour: running · Kiln")
	b.screenshot("notices")

	complain(0, oldImage, protocol.Problem{Kind: protocol.ProblemEtcdSize, Message: "etcd has used 90% of its quota", Remedy: "run kiln etcd defrag"})
	complain(1, oldImage, protocol.Problem{Kind: protocol.ProblemDisk, Message: "the disk at /var is 93% full", Remedy: "enlarge it, and run kiln node reboot " + protocol.ThisNode}, adrift)
	complain(2, newImage, protocol.Problem{Kind: protocol.ProblemUnit, Message: "iscsid.service has failed: " + markup("error"), Remedy: markup("remedy")}, adrift)
	complain(3, oldImage, protocol.Problem{
		Kind: protocol.ProblemCrash, Subject: "kubelet.service", Unready: true, Remedy: "kiln node logs " + protocol.ThisNode + " --unit kubelet.service shows more",
		Message: `kubelet.service keeps crashing: E0103 run.go:72] "command failed" err="could not restore state from checkpoint: checkpoint is corrupted, please drain this node"`,
	})
	// It is far from silent, and only a roll call finds it gone.
	nodes[4].stop()
	b.is("document.title", "harbour: running, 1 failing, 1 unknown, 5 problems · Kiln")
	b.shows("#problems", "Problems", "cp-1: etcd has used 90%", "kiln node reboot worker-1", markup("error"), markup("remedy"), "checkpoint is corrupted", "worker-4: it does not answer")
	b.shows("#nodes", "93% full", "not-ready for", "kubelet.service is down")
	b.shows("#total", "3 of 5")
	b.is(`document.querySelectorAll("main :is(marquee, img, script)").length`, "0")
	b.click("#nodes summary")
	b.shows("[open] dl", "900 MiB, 90% of its quota")
	b.click("#nodes details:nth-child(2) summary")
	b.shows("[open] .problems", "The disk at /var is 93% full", "No time server")
	b.screenshot("light")
	b.screen(360, 740, "dark")
	b.is(widths, "360,360")
	b.screenshot("phone")
	b.press(strings.Split("/iscsid", "")...)
	b.is(names, "worker-2")

	var many []protocol.Problem
	for i := range 30 {
		many = append(many, protocol.Problem{Kind: protocol.ProblemUnit, Message: fmt.Sprintf("unit-%d.service has failed", i)})
	}
	complain(1, oldImage, many...)
	b.shows("#problems", "16 more; kiln status lists them all")
	for i := range nodes {
		complain(i, oldImage)
	}
	b.is(`[document.title, document.querySelector("#problems").hidden]`, "harbour: running · Kiln,true")
}
