package rootfs

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kiln/kiln/layers/tree"
)

// unstated finds calls of programs that every Debian system has, so that no package depends on them, and that an image lacks.
var unstated = regexp.MustCompile(`(?m)^[^#\n]*\b(invoke-rc\.d|start-stop-daemon)\b`)

// jobWarnings names the listed packages' jobs for logrotate and cron that would fail on a node.
func jobWarnings(t *tree.Tree, listed map[string]bool) (warnings []string) {
	has := func(program string) bool { _, ok := t.Follow("/usr/sbin/" + program); return ok }
	for _, runner := range []string{"cron", "logrotate"} {
		var failing []string
		for _, e := range t.Glob("/etc/" + runner + ".d*/*") {
			text, _ := readText(t, e.Path)
			if call := unstated.FindStringSubmatch(text); call != nil && has(runner) && !has(call[1]) && listed[strings.TrimPrefix(e.Origin, "package ")] {
				failing = append(failing, fmt.Sprintf("%q", e.Path))
			}
		}
		if failing != nil {
			warnings = append(warnings, fmt.Sprintf("the image lacks invoke-rc.d or start-stop-daemon, which %s calls for %s; "+
				"add init-system-helpers and dpkg to image.packages", runner, strings.Join(failing, ", ")))
		}
	}
	return warnings
}
