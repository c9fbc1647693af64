package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kiln/kiln/bootstrap/protocol"
	"github.com/kiln/kiln/cmd/kiln/internal/display"
)

func formatStatus(t display.Terminal, s protocol.Status) string {
	return statusSummary(t, s) + statusTable(t, s) + statusProblems(t, s)
}

// statusFrame fits the screen. If it must leave machines out, it keeps those that need attention.
func statusFrame(t display.Terminal, s protocol.Status, warning string) string {
	var top string
	if warning != "" {
		top = t.Wrap("", t.Paint(display.Warning, display.Line(warning))) + "\n"
	}
	if s.Cluster == "" {
		return top
	}
	top += statusSummary(t, s)
	all, nodes := len(s.Nodes)+len(s.Applicants), slices.Clone(s.Nodes)
	slices.SortStableFunc(nodes, func(a, b protocol.NodeStatus) int { return cmp.Compare(nodeTone(b), nodeTone(a)) })
	for room := min(all, t.Height); ; room-- {
		part, more := s, ""
		if room < all {
			part.Applicants = s.Applicants[:min(len(s.Applicants), room/2)]
			part.Nodes = nodes[:min(len(nodes), room-len(part.Applicants))]
			more = t.Paint(display.Faint, fmt.Sprintf("and %d more; kiln status lists all", all-len(part.Nodes)-len(part.Applicants))) + "\n"
		}
		if frame := top + statusTable(t, part) + more + statusProblems(t, part); strings.Count(frame, "\n") < t.Height || room <= 1 {
			return frame
		}
	}
}

// wrapLines makes text plain, and wraps each line at its own indent.
func wrapLines(t display.Terminal, text string) (wrapped string) {
	for line := range strings.Lines(display.Plain(text)) {
		words := strings.TrimLeft(line, " ")
		wrapped += t.Wrap(line[:len(line)-len(words)], strings.TrimSuffix(words, "\n")) + "\n"
	}
	return wrapped
}

func statusSummary(t display.Terminal, s protocol.Status) string {
	var b strings.Builder
	if s.Advice != "" && !slices.ContainsFunc(s.Problems, func(p protocol.Problem) bool { return p.Kind == protocol.ProblemCluster }) {
		fmt.Fprintf(&b, "  %s\n", s.Advice)
	}
	for _, p := range s.Problems {
		// A rollout has lines of its own.
		if p.Kind != protocol.ProblemRollout {
			b.WriteString(formatProblem(p))
		}
	}
	if names := strings.Join(s.Addons.Names, ", "); s.Addons.Applied {
		fmt.Fprintf(&b, "  add-ons applied: %s\n", names)
	} else if names != "" {
		fmt.Fprintf(&b, "  add-ons not all applied yet: %s\n", names)
	}
	writeHosting(&b, s.Hosting, s.Time)
	writeChange(&b, s.Change)
	// One that is over and has left nobody behind is no news.
	if r := s.Rollout; r.State != protocol.RolloutDone || r.Done < r.Machines {
		b.WriteString(formatRollout(r, "  "))
	}
	tones := map[protocol.Health]display.Tone{
		protocol.HealthRunning: display.Good, protocol.HealthReadOnly: display.Bad, protocol.HealthDown: display.Bad, protocol.HealthQuorumLost: display.Bad,
	}
	health := t.Paint(cmp.Or(tones[s.Health], display.Busy), display.Line(string(s.Health)))
	headline := fmt.Sprintf("%s: %s, %d of %d machines ready", display.Line(s.Cluster), health, s.Ready, max(s.Expected, len(s.Nodes)))
	if faults := len(s.Faults()); faults == 1 {
		headline += ", " + t.Paint(display.Bad, "1 problem")
	} else if faults > 1 {
		headline += ", " + t.Paint(display.Bad, fmt.Sprint(faults, " problems"))
	}
	return headline + "\n" + wrapLines(t, b.String())
}

func formatProblem(p protocol.Problem) string {
	text := "  " + p.Message + "\n"
	if p.Notice {
		text = "  notice: " + p.Message + "\n"
	}
	if p.Remedy != "" {
		text += "    " + p.Remedy + "\n"
	}
	return text
}

func nodeTone(n protocol.NodeStatus) display.Tone {
	switch {
	case n.Silent || n.Phase == protocol.PhaseNotReady:
		return display.Bad
	case n.Error != "" || len(n.Advice) > 0:
		return display.Warning
	case n.Ready && n.Upgrade == "" && n.Removal == "":
		return display.Good
	}
	return display.Busy
}

func statusTable(t display.Terminal, s protocol.Status) string {
	if len(s.Nodes)+len(s.Applicants) == 0 {
		return ""
	}
	const roleColumn, addressColumn, phaseColumn, imageColumn, certsColumn = 1, 2, 3, 5, 6
	rows := [][]string{{"NAME", "ROLE", "ADDRESS", "PHASE", "FOR", "IMAGE", "CERTS END", "DETAIL"}}
	add := func(tone display.Tone, cells ...string) {
		for i := range cells {
			cells[i] = display.Line(cells[i])
		}
		cells[phaseColumn] = t.Paint(tone, cells[phaseColumn])
		rows = append(rows, cells)
	}
	for _, n := range s.Nodes {
		phase, length := phaseOf(n, s.Time)
		add(nodeTone(n), n.Name, n.Role, n.Address.String(), phase, length, cmp.Or(protocol.ImageName(n.Slots.Running), "-"), firstEnd(n, s.Time), n.Remark())
	}
	for _, a := range s.Applicants {
		add(display.Warning, a.Name, a.Role, a.Address.String(), admissionOf(a), display.Age(s.Time.Sub(a.Since)), "-", "-", fmt.Sprintf("key %s, from %s", a.Key, a.Source))
	}
	if t.Live() {
		return "\n" + t.Table(rows, certsColumn, roleColumn, addressColumn, imageColumn)
	}
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush() // A builder takes everything.
	return "\n" + b.String()
}

// phaseOf is the node's state in place of its phase while it is not heard, and how long that has lasted.
func phaseOf(n protocol.NodeStatus, now time.Time) (phase, length string) {
	state := n.State()
	if state != protocol.NodeSilent && state != protocol.NodeUnknown {
		return string(n.Phase), display.Age(now.Sub(n.Since))
	}
	// A rendezvous of an earlier release sends no Silence.
	length = display.Age(now.Sub(cmp.Or(n.Silence.Since, n.Seen, n.Since)))
	if n.Silent && n.Silence.Longer {
		length = ">" + length
	}
	return string(state), length
}

func admissionOf(a protocol.Applicant) string {
	if a.Pending {
		return "pending"
	}
	return "refused"
}

func statusProblems(t display.Terminal, s protocol.Status) string {
	var b strings.Builder
	var who string
	for _, f := range s.Findings()[len(s.Problems):] {
		if f.Who != who {
			fmt.Fprintf(&b, "\n%s:\n", f.Who)
		}
		who = f.Who
		b.WriteString(formatProblem(f.Problem))
	}
	for _, a := range s.Applicants {
		fmt.Fprintf(&b, "\n%s (%s, key %s):\n  %s\n", a.Name, admissionOf(a), a.Key, a.Reason)
	}
	return wrapLines(t, b.String())
}
